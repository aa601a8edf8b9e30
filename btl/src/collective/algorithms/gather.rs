//! Gathers and scatters. In the tree, blocks lie in the order of their positions, so that a subtree's
//! are one run.

use std::ops::Range;

use super::{broadcast, tree};
use crate::collective::Result;
use crate::collective::bytes::Bytes;
use crate::collective::call::Blocks;
use crate::collective::exchange::{Exchange, Part};
use crate::collective::layout::{Layout, Role};

/// The equal blocks of a subtree.
#[derive(Clone, Copy)]
pub(super) struct Run {
    bytes: Bytes,
    first: u32,
    each: usize,
}

impl Run {
    pub(super) fn new(exchange: &mut Exchange<'_>, role: &Role<'_>, each: usize) -> Result<Self> {
        let bytes = exchange.allocate(role.subtree.len() * each)?;
        Ok(Self { bytes, first: role.subtree.start, each })
    }

    fn of(self, positions: Range<u32>) -> Bytes {
        let offset = |position| (position - self.first) as usize * self.each;
        self.bytes.part(offset(positions.start)..offset(positions.end))
    }

    pub(super) fn at(self, position: u32) -> Bytes {
        self.of(position..position + 1)
    }

    /// One round, which fills it from the children and gives it to the parent.
    pub(super) async fn gather(self, exchange: &mut Exchange<'_>, role: &Role<'_>) -> Result<()> {
        ascend(exchange, role, |positions| self.of(positions)).await
    }

    /// The reverse.
    pub(super) async fn scatter(self, exchange: &mut Exchange<'_>, role: &Role<'_>) -> Result<()> {
        let offset =
            |of: &Range<u32>, within: &Range<u32>| (of.start - within.start) as usize * self.each;
        if let Some((parent, subtree)) = &role.parent {
            let (offset, item_len) = (offset(&role.subtree, subtree), subtree.len() * self.each);
            let part = Part { offset, len: self.bytes.len(), item_len };
            exchange.receive(*parent, part, self.bytes).await?;
            exchange.flush().await?;
        }
        let part = |(rank, subtree)| (rank, offset(&subtree, &role.subtree), self.of(subtree));
        exchange.deal(self.bytes.len(), role.children().map(part), false).await?;
        exchange.end_round().await
    }
}

async fn ascend(
    exchange: &mut Exchange<'_>,
    role: &Role<'_>,
    blocks_of: impl Fn(Range<u32>) -> Bytes,
) -> Result<()> {
    for (child, subtree) in role.children() {
        let blocks = blocks_of(subtree);
        exchange.receive(child, Part::whole(blocks.len()), blocks).await?;
    }
    exchange.flush().await?;
    let parent = role.parent.as_ref().map(|parent| parent.0);
    exchange.share(parent, blocks_of(role.subtree.clone())).await?;
    exchange.end_round().await
}

/// For short and equal blocks.
pub(in super::super) async fn gather_by_tree(
    exchange: &mut Exchange<'_>,
    (layout, root): (&Layout, u32),
    (input, output): (Bytes, Blocks<'_>),
) -> Result<()> {
    let role = layout.role(layout.levels(), Some(layout.position_of(root)));
    let run = Run::new(exchange, &role, input.len())?;
    run.at(layout.position).copy_from(input);
    run.gather(exchange, &role).await?;
    if role.parent.is_none() {
        role.subtree.for_each(|it| output.of(layout.rank_at(it)).copy_from(run.at(it)));
    }
    Ok(())
}

/// Likewise.
pub(in super::super) async fn scatter_by_tree(
    exchange: &mut Exchange<'_>,
    (layout, root): (&Layout, u32),
    (input, output): (Blocks<'_>, Bytes),
) -> Result<()> {
    let role = layout.role(layout.levels(), Some(layout.position_of(root)));
    let run = Run::new(exchange, &role, output.len())?;
    if role.parent.is_none() {
        role.subtree.clone().for_each(|it| run.at(it).copy_from(input.of(layout.rank_at(it))));
    }
    run.scatter(exchange, &role).await?;
    // In place, the root's is an input, which may be read-only.
    if !(role.parent.is_none() && output.is(input.of(root))) {
        output.copy_from(run.at(layout.position));
    }
    Ok(())
}

/// Each block goes straight to the root.
pub(in super::super) async fn gather_directly(
    exchange: &mut Exchange<'_>,
    root: u32,
    (input, output): (Bytes, Blocks<'_>),
) -> Result<()> {
    if exchange.rank == root {
        output.of(root).copy_from(input);
        for rank in (0..exchange.size).filter(|&rank| rank != root) {
            exchange.receive(rank, Part::whole(output.of(rank).len()), output.of(rank)).await?;
        }
    } else {
        exchange.share([root], input).await?;
    }
    exchange.end_round().await
}

/// Each block goes straight from the root, in a message.
pub(in super::super) async fn scatter_directly(
    exchange: &mut Exchange<'_>,
    root: u32,
    (input, output): (Blocks<'_>, Bytes),
) -> Result<()> {
    if exchange.rank == root {
        let mut others = (0..exchange.size).filter(|&rank| rank != root);
        others.try_for_each(|rank| exchange.send(rank, input.of(rank)))?;
        output.copy_from(input.of(root));
    } else {
        exchange.receive_message(root, output)?;
    }
    exchange.flush().await
}

/// Up to each host's leader, by recursive doubling among those, and down again.
pub(in super::super) async fn all_gather(
    exchange: &mut Exchange<'_>,
    layout: &Layout,
    (input, output): (Bytes, Blocks<'_>),
) -> Result<()> {
    let block_at = |position| output.of(layout.rank_at(position));
    let mut offsets = vec![0];
    (0..exchange.size).for_each(|it| offsets.push(offsets[it as usize] + block_at(it).len()));
    let in_place = output.packed().filter(|_| layout.is_in_rank_order());
    let all = in_place.map_or_else(|| exchange.allocate(offsets[exchange.size as usize]), Ok)?;
    let blocks_of = |it: Range<u32>| all.part(offsets[it.start as usize]..offsets[it.end as usize]);

    let (role, round) = (layout.role(layout.levels_in_host(), None), exchange.round());
    blocks_of(layout.position..layout.position + 1).copy_from(input);
    ascend(exchange, &role, blocks_of).await?;
    for level in layout.levels_above_host().iter().filter(|_| role.parent.is_none()) {
        let halves = (blocks_of(level.child(level.own)), blocks_of(level.child(1 - level.own)));
        tree::swap_halves(exchange, layout, level, halves).await?;
    }
    broadcast::descend(exchange, &role, all).await?;
    exchange.note_all_began(round);
    if in_place.is_none() {
        (0..exchange.size).for_each(|it| block_at(it).copy_from(blocks_of(it..it + 1)));
    }
    exchange.flush().await
}
