//! Collectives of one round among a few ranks of one host, with no future and no call.
//!
//! These post and read just as the algorithms do. They write no output until every item is there. So
//! whenever anything is unusual they give up, and the algorithm takes over where they stopped.

use super::algorithms::flat::Cut;
use super::bytes::Bytes;
use super::call::{Collective, Operator, Signature};
use super::exchange::PIECE;
use super::layout::RADIX;
use super::shared::{Room, Shared};

/// One rank's round. The members are all the ranks.
pub(super) struct Round<'a> {
    pub(super) shared: &'a mut Shared,
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) signature: Signature,
    /// How many more times it may look in vain.
    pub(super) patience: u32,
}

impl Round<'_> {
    /// The result is as for the algorithm. An all-reduce takes one round below `sliced_from`.
    #[inline(always)]
    pub(super) fn run(&mut self, call: &Collective<'_>, sliced_from: usize) -> Option<usize> {
        let (own, mut result) = (self.rank as u32, 0);
        match *call {
            Collective::Barrier => {
                self.post(0, |_| {})?;
                self.await_others(0)?;
            }
            Collective::Broadcast { buffer, root } if buffer.len() < PIECE => {
                let buffer = Bytes::from(buffer);
                match root == own {
                    true => _ = self.post(buffer.len(), |room| room.write(0, buffer))?,
                    false => buffer.copy_from(self.await_item(root as usize, buffer.len())?),
                }
                result = buffer.len();
            }
            Collective::Reduce { input, root, .. } if root != own => {
                self.post(input.len(), |room| room.write(0, input.into()))?;
            }
            Collective::Reduce { input, output, operator, .. }
                if !Bytes::from(input).is(output.into()) && input.len() <= PIECE =>
            {
                let mut items = self.await_others(input.len())?;
                items[self.rank] = input.into();
                self.fold(&items, output.into(), operator);
            }
            Collective::AllReduce { input, output, operator } if input.len() < sliced_from => {
                let copy = self.post(input.len(), |room| room.write(0, input.into()))?;
                let mut items = self.await_others(input.len())?;
                let is_in_place = Bytes::from(input).is(output.into());
                items[self.rank] = if is_in_place { copy } else { input.into() };
                self.fold(&items, output.into(), operator);
            }
            Collective::AllGather { input, output } => {
                let each = output.each()?;
                self.post(each, |room| room.write(0, input.into()))?;
                output.of(own).copy_from(input.into());
                let items = self.await_others(each)?;
                self.others().for_each(|it| output.of(it as u32).copy_from(items[it]));
            }
            Collective::AllToAll { input, output } => {
                let (each, rank, others) = (input.each()?, self.rank, self.others());
                let len = each.checked_mul(self.size - 1)?;
                self.post(len, |room| {
                    others.for_each(|it| {
                        room.write(Cut::place(rank, it) * each, input.of(it as u32))
                    });
                })?;
                output.of(own).copy_from(input.of(own));
                let items = self.await_others(len)?;
                self.others().for_each(|it| {
                    output.of(it as u32).copy_from(items[it].piece(Cut::place(it, rank), each))
                });
            }
            _ => return None,
        }
        self.shared.slots.end_round();
        Some(result)
    }

    #[inline(always)]
    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let rank = self.rank;
        (0..self.size - 1).map(move |index| index + usize::from(index >= rank))
    }

    #[inline(always)]
    fn post(&mut self, len: usize, write: impl FnOnce(Room)) -> Option<Bytes> {
        (len <= PIECE).then_some(())?;
        self.shared.slots.reserve(len);
        self.shared.slots.laggard().is_none().then_some(())?;
        Some(self.shared.post(len, self.signature, write))
    }

    #[inline(always)]
    fn await_item(&mut self, member: usize, len: usize) -> Option<Bytes> {
        loop {
            if let Some(item) = self.shared.slots.item(member) {
                let bytes =
                    item.bytes.filter(|it| it.len() == len && item.signature == self.signature.0);
                return bytes.map(Bytes::from);
            }
            self.patience = self.patience.checked_sub(1)?;
            std::hint::spin_loop();
        }
    }

    /// By rank.
    #[inline(always)]
    fn await_others(&mut self, len: usize) -> Option<[Bytes; RADIX]> {
        let mut items = [Bytes::EMPTY; RADIX];
        for member in self.others() {
            items[member] = self.await_item(member, len)?;
        }
        self.shared.slots.note_all_began(self.shared.slots.round());
        Some(items)
    }

    /// In the order of the algorithms' `fold`.
    #[inline(always)]
    fn fold(&self, items: &[Bytes; RADIX], result: Bytes, operator: &dyn Operator) {
        let mut right = items[self.size - 1];
        for &left in items[..self.size - 1].iter().rev() {
            result.combine(left, right, operator);
            right = result;
        }
    }
}
