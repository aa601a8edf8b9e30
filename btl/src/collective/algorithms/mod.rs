//! The algorithms. [`schedule`](super::schedule) chooses among them.

pub(super) mod all_to_all;
pub(super) mod broadcast;
pub(super) mod flat;
pub(super) mod gather;
pub(super) mod scan;
pub(super) mod sliced;
pub(super) mod tree;

use super::bytes::{Bytes, Spare};
use super::call::Operator;
use super::exchange::{Exchange, PIECE, Part};
use crate::collective::Result;

/// The length of the pieces of a reduction, and how many there are. Even no bytes take a round.
#[inline(always)]
fn pieces(len: usize, operator: &dyn Operator) -> (usize, usize) {
    if len <= PIECE {
        return (len, 1);
    }
    let step = whole_elements(PIECE, operator.element_len());
    (step, len.div_ceil(step))
}

/// As many as fit in `len` bytes, and at least one.
fn whole_elements(len: usize, element: usize) -> usize {
    (len / element.max(1)).max(1) * element.max(1)
}

/// The ranks whose items are combined or copied, and this rank's index among them.
#[derive(Clone, Copy)]
pub(super) struct Members<'a> {
    pub(super) ranks: &'a [u32],
    pub(super) own: usize,
}

impl Members<'_> {
    /// The index and the rank of each other one. Each member starts with the next, so they spread out.
    #[inline(always)]
    fn others(self) -> impl Iterator<Item = (usize, u32)> + Clone {
        (self.own + 1..self.ranks.len()).chain(0..self.own).map(move |it| (it, self.ranks[it]))
    }

    #[inline(always)]
    fn other_ranks(self) -> impl Iterator<Item = u32> + Clone {
        self.others().map(|(_, rank)| rank)
    }
}

/// Combines the members' bytes into `result`, in their order and straight out of their slots. This rank's
/// are `own`, which may be `result`. There must be at least two members.
#[inline(always)]
async fn fold(
    exchange: &mut Exchange<'_>,
    members: Members<'_>,
    (mut own, part_of): (Bytes, impl Fn(usize) -> Part),
    result: Bytes,
    operator: &dyn Operator,
) -> Result<()> {
    // The operator always gets the same kinds of argument, since it may round differently in place.
    if own.is(result) && own.len() > 0 {
        own = exchange.spare(Spare::Own, own.len())?;
        own.copy_from(result);
    }
    let mut right = None;
    for (index, &rank) in members.ranks.iter().enumerate().rev() {
        let spare = if right.is_none() { Spare::Right } else { Spare::Left };
        let operand = match index == members.own {
            true => own,
            false => exchange.read(rank, part_of(index), spare).await?,
        };
        right.inspect(|&right| result.combine(operand, right, operator));
        right = Some(if right.is_some() { result } else { operand });
    }
    Ok(())
}
