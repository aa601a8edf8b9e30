//! Reductions that go up the tree. They keep the operands in the order of their positions.

use std::ops::Range;

use super::{Members, broadcast, flat, fold, pieces};
use crate::collective::Result;
use crate::collective::bytes::{Bytes, Spare};
use crate::collective::call::Operator;
use crate::collective::exchange::{Exchange, Part};
use crate::collective::layout::{Layout, Level, Role};

fn members(level: &Level) -> Members<'_> {
    Members { ranks: &level.leaders, own: level.own }
}

/// One round. Combines the subtree's inputs into `partial`, and gives that to the parent. Returns where
/// it lies, which for a leaf is its input.
async fn ascend(
    exchange: &mut Exchange<'_>,
    role: &Role<'_>,
    (mut input, partial): (Bytes, Bytes),
    operator: &dyn Operator,
) -> Result<Bytes> {
    for level in role.led {
        let operands = (input, |_| Part::whole(partial.len()));
        fold(exchange, members(level), operands, partial, operator).await?;
        input = partial;
    }
    exchange.share(role.parent.as_ref().map(|parent| parent.0), input).await?;
    exchange.end_round().await.map(|()| input)
}

pub(in super::super) async fn reduce(
    exchange: &mut Exchange<'_>,
    (layout, root): (&Layout, u32),
    (input, output): (Bytes, Bytes),
    operator: &dyn Operator,
) -> Result<()> {
    let role = layout.role(layout.levels(), Some(layout.position_of(root)));
    let (step, count) = pieces(input.len(), operator);
    let is_inner = role.parent.is_some() && !role.led.is_empty();
    let scratch = if is_inner { exchange.allocate(step)? } else { Bytes::EMPTY };
    for index in 0..count {
        let own = input.piece(index, step);
        let partial = match role.parent {
            Some(_) => scratch.piece(0, own.len()),
            None => output.piece(index, step),
        };
        ascend(exchange, &role, (own, partial), operator).await?;
    }
    Ok(())
}

/// Up to the leaders at the top, who all work the result out, and down again.
pub(in super::super) async fn all_reduce(
    exchange: &mut Exchange<'_>,
    layout: &Layout,
    (input, output): (Bytes, Bytes),
    operator: &dyn Operator,
) -> Result<()> {
    let (top, below) = match layout.levels_in_host().split_last() {
        Some((top, below)) if layout.is_one_host() => (Some(top), below),
        _ => (None, layout.levels_in_host()),
    };
    let (role, (step, count)) = (layout.role(below, None), pieces(input.len(), operator));
    for index in 0..count {
        let (round, result) = (exchange.round(), output.piece(index, step));
        let partial = ascend(exchange, &role, (input.piece(index, step), result), operator).await?;
        match (&role.parent, top) {
            (None, Some(top)) => {
                flat::all_reduce(exchange, members(top), (partial, result), operator).await?;
            }
            (Some(_), Some(_)) => exchange.next_round(),
            (None, None) => {
                result.copy_from(partial);
                all_reduce_among_hosts(exchange, layout, result, operator).await?;
            }
            (Some(_), None) => {}
        }
        broadcast::descend(exchange, &role, result).await?;
        exchange.flush().await?;
        exchange.note_all_began(round);
    }
    Ok(())
}

/// Recursive doubling among the hosts' leaders.
async fn all_reduce_among_hosts(
    exchange: &mut Exchange<'_>,
    layout: &Layout,
    own: Bytes,
    operator: &dyn Operator,
) -> Result<()> {
    let theirs = exchange.spare(Spare::Left, own.len())?;
    for level in layout.levels_above_host() {
        swap_halves(exchange, layout, level, (own, theirs)).await?;
        if level.own == 0 {
            theirs.combine(own, theirs, operator);
            own.copy_from(theirs);
        } else {
            own.combine(theirs, own, operator);
        }
    }
    Ok(())
}

/// Gives what the leaders of one half of a level's hosts all have to those of the other. If a half has
/// one host fewer, its last serves two.
pub(super) async fn swap_halves(
    exchange: &mut Exchange<'_>,
    layout: &Layout,
    level: &Level,
    (own, theirs): (Bytes, Bytes),
) -> Result<()> {
    let hosts = &layout.hosts;
    let half = |child| level.child(child);
    let indexes = |it: Range<u32>| hosts.index_of(it.start)..hosts.index_of(it.end);
    let (near, far) = (indexes(half(level.own)), indexes(half(1 - level.own)));
    let leader = |offset: usize| layout.rank_at(hosts.span(far.start + offset).start);
    let offset = hosts.own - near.start;
    let served = if offset + 1 == near.len() { far.len() } else { far.len().min(offset + 1) };
    (offset..served).try_for_each(|offset| exchange.send(leader(offset), own))?;
    exchange.receive_message(leader(offset.min(far.len() - 1)), theirs)?;
    exchange.flush().await
}
