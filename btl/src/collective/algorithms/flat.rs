//! Collectives in which each member reads from every other. Long ones go in pieces, one in each round.

use super::{Members, fold, pieces, whole_elements};
use crate::collective::Result;
use crate::collective::bytes::Bytes;
use crate::collective::call::{Blocks, Operator};
use crate::collective::exchange::{Exchange, PIECE, Part};

/// One round for each piece, in which every member combines all inputs.
#[inline(always)]
pub(in super::super) async fn all_reduce(
    exchange: &mut Exchange<'_>,
    members: Members<'_>,
    (input, output): (Bytes, Bytes),
    operator: &dyn Operator,
) -> Result<()> {
    let (step, count) = pieces(input.len(), operator);
    for index in 0..count {
        let (mut own, result) = (input.piece(index, step), output.piece(index, step));
        match own.is(result) {
            true => own = exchange.share_copy(members.other_ranks(), own).await?,
            false => exchange.share(members.other_ranks(), own).await?,
        }
        fold(exchange, members, (own, |_| Part::whole(own.len())), result, operator).await?;
        exchange.end_round().await?;
    }
    Ok(())
}

/// How a block for each other member is cut, so that a piece of each makes one item.
#[derive(Clone, Copy)]
pub(in super::super) struct Cut {
    step: usize,
    pub(super) rounds: usize,
}

impl Cut {
    /// For `parts` blocks of up to `longest` bytes.
    #[inline(always)]
    pub(in super::super) fn new(longest: usize, parts: usize, element: usize) -> Self {
        if longest.saturating_mul(parts) <= PIECE {
            return Self { step: longest, rounds: 1 };
        }
        // Whole pages or lines where possible, since those copy faster.
        let step = whole_elements((PIECE / parts + 1).next_power_of_two() / 2, element);
        Self { step, rounds: longest.div_ceil(step) }
    }

    /// The same, with empty pieces up to so many rounds.
    pub(super) fn over(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    /// Which piece of `writer`'s item is for `reader`. It has none for itself.
    #[inline(always)]
    pub(in super::super) fn place(writer: usize, reader: usize) -> usize {
        reader - usize::from(reader > writer)
    }

    #[inline(always)]
    fn offset(self, writer: usize, reader: usize) -> usize {
        Self::place(writer, reader) * self.step
    }

    #[inline(always)]
    fn part(self, members: Members<'_>, writer: usize, len: usize) -> Part {
        let item_len = self.step * (members.ranks.len() - 1);
        Part { offset: self.offset(writer, members.own), len, item_len }
    }

    /// Posts a piece of each other member's block.
    #[inline(always)]
    async fn deal(
        self,
        exchange: &mut Exchange<'_>,
        members: Members<'_>,
        piece_of: impl Fn(usize) -> Bytes + Clone,
        copies: bool,
    ) -> Result<()> {
        let part = |(index, rank)| (rank, self.offset(members.own, index), piece_of(index));
        let len = self.step * (members.ranks.len() - 1);
        exchange.deal(len, members.others().map(part), copies).await
    }
}

/// Combines all members' block for this one into `output`, which may be its own block.
pub(in super::super) async fn reduce_scatter(
    exchange: &mut Exchange<'_>,
    (members, cut): (Members<'_>, Cut),
    (block_of, output): (impl Fn(usize) -> Bytes, Bytes),
    operator: &dyn Operator,
) -> Result<()> {
    for round in 0..cut.rounds {
        let piece_of = |member| block_of(member).piece(round, cut.step);
        let (own, result) = (piece_of(members.own), output.piece(round, cut.step));
        if members.ranks.len() == 1 {
            result.copy_from(own);
        } else {
            cut.deal(exchange, members, piece_of, false).await?;
            let part_of = |writer| cut.part(members, writer, own.len());
            fold(exchange, members, (own, part_of), result, operator).await?;
        }
        exchange.end_round().await?;
    }
    Ok(())
}

/// Copies each member's `input` to its block at every member, or only at `root`.
#[inline(always)]
pub(in super::super) async fn gather(
    exchange: &mut Exchange<'_>,
    (members, cut): (Members<'_>, Cut),
    (input, block_of): (Bytes, impl Fn(usize) -> Bytes),
    root: Option<u32>,
) -> Result<()> {
    let is_reader = |rank| root.is_none_or(|root| root == rank);
    for round in 0..cut.rounds {
        let own = input.piece(round, cut.step);
        exchange.share(members.other_ranks().filter(|&rank| is_reader(rank)), own).await?;
        if is_reader(exchange.rank) {
            block_of(members.own).piece(round, cut.step).copy_from(own);
            for (index, rank) in members.others() {
                let piece = block_of(index).piece(round, cut.step);
                exchange.receive(rank, Part::whole(piece.len()), piece).await?;
            }
        }
        exchange.end_round().await?;
    }
    Ok(())
}

/// For equal blocks, among all ranks.
#[inline(always)]
pub(in super::super) async fn all_to_all(
    exchange: &mut Exchange<'_>,
    members: Members<'_>,
    (input, output): (Blocks<'_>, Blocks<'_>),
) -> Result<()> {
    let (own, cut) = (exchange.rank, Cut::new(input.longest(), members.ranks.len() - 1, 1));
    let is_in_place = input.of(own).is(output.of(own));
    for round in 0..cut.rounds {
        let piece = |blocks: Blocks, rank| blocks.of(rank).piece(round, cut.step);
        cut.deal(exchange, members, |index| piece(input, index as u32), is_in_place).await?;
        piece(output, own).copy_from(piece(input, own));
        for (index, rank) in members.others() {
            let to = piece(output, rank);
            exchange.receive(rank, cut.part(members, index, to.len()), to).await?;
        }
        exchange.end_round().await?;
    }
    Ok(())
}
