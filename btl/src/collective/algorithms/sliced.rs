//! Long reductions, in which every rank combines a slice.
//!
//! The ranks of a domain reduce-scatter through their slots. The owners of each slice then combine it
//! across the domains, by messages. Last, each domain gathers the slices.

use std::ops::Range;

use super::Members;
use super::flat::{self, Cut};
use crate::collective::Result;
use crate::collective::bytes::{Bytes, Spare};
use crate::collective::call::Operator;
use crate::collective::exchange::Exchange;
use crate::collective::layout::Layout;

/// An array, cut into as many slices as the largest domain has ranks. In a smaller one, some own several.
#[derive(Clone, Copy)]
struct Slices {
    count: usize,
    elements: usize,
    element_len: usize,
}

impl Slices {
    fn bytes(self, slices: Range<usize>) -> Range<usize> {
        let offset = |slice| self.elements * slice / self.count * self.element_len;
        offset(slices.start)..offset(slices.end)
    }

    /// Those of a member, in a domain of `size` ranks.
    fn of(self, member: usize, size: usize) -> Range<usize> {
        (member * self.count).div_ceil(size)..((member + 1) * self.count).div_ceil(size)
    }

    fn owner(self, slice: usize, size: usize) -> usize {
        slice * size / self.count
    }

    /// For items with a piece for `parts(size)` members. A host's domains must take equally many rounds.
    fn cut(self, layout: &Layout, parts: impl Fn(usize) -> usize) -> Cut {
        let cut = |domain: Range<u32>| {
            let elements = self.count.div_ceil(domain.len()) * self.elements.div_ceil(self.count);
            Cut::new(elements * self.element_len, parts(domain.len()), self.element_len)
        };
        let (domains, host) = (&layout.domains, layout.hosts.span(layout.hosts.own));
        let in_host = domains.index_of(host.start)..domains.index_of(host.end);
        let rounds = in_host.map(|index| cut(domains.span(index)).rounds).max();
        cut(domains.span(domains.own)).over(rounds.unwrap_or(1))
    }
}

/// Leaves the result at every rank, or only at `root`.
pub(in super::super) async fn reduce(
    exchange: &mut Exchange<'_>,
    (layout, root): (&Layout, Option<u32>),
    (input, output): (Bytes, Bytes),
    operator: &dyn Operator,
) -> Result<()> {
    let (domains, element_len) = (&layout.domains, operator.element_len().max(1));
    let count = domains.spans().map(|domain| domain.len()).max().unwrap_or(1);
    let slices = Slices { count, elements: input.len() / element_len, element_len };
    let domain = domains.span(domains.own);
    let ranks = Vec::from_iter(domain.clone().map(|position| layout.rank_at(position)));
    let members = Members { ranks: &ranks, own: (layout.position - domain.start) as usize };
    let block = |member| slices.bytes(slices.of(member, ranks.len()));
    let own = match root.is_none_or(|root| root == exchange.rank) {
        true => output.part(block(members.own)),
        false => exchange.allocate(block(members.own).len())?,
    };

    let cut = slices.cut(layout, |size| size - 1);
    let operands = (|member| input.part(block(member)), own);
    flat::reduce_scatter(exchange, (members, cut), operands, operator).await?;

    for slice in slices.of(members.own, ranks.len()).filter(|_| domains.count() > 1) {
        let owner = |index| {
            let domain = domains.span(index);
            layout.rank_at(domain.start + slices.owner(slice, domain.len()) as u32)
        };
        let (bytes, first) = (slices.bytes(slice..slice + 1), block(members.own).start);
        let bytes = own.part(bytes.start - first..bytes.end - first);
        halve_and_double(exchange, (owner, domains.own, domains.count()), bytes, operator).await?;
    }

    let cut = slices.cut(layout, |size| usize::from(size > 1));
    flat::gather(exchange, (members, cut), (own, |member| output.part(block(member))), root).await
}

/// Rabenseifner's all-reduce, in place, among `count` ranks of which this is number `own`.
async fn halve_and_double(
    exchange: &mut Exchange<'_>,
    (rank_of, own, count): (impl Fn(usize) -> u32, usize, usize),
    bytes: Bytes,
    operator: &dyn Operator,
) -> Result<()> {
    // It takes a power of two. So the first ranks go in pairs, and the second of each acts for both.
    let pairs = count - (1 << count.ilog2());
    let mate = (own < 2 * pairs).then(|| rank_of(own ^ 1));
    match mate {
        Some(mate) if own.is_multiple_of(2) => {
            exchange.send(mate, bytes)?;
            exchange.flush().await?;
            exchange.receive_message(mate, bytes)?;
            return exchange.flush().await;
        }
        Some(mate) => combine_from(exchange, (mate, true), bytes, operator).await?,
        None => {}
    }
    let number = if mate.is_some() { own / 2 } else { own - pairs };
    let rank_of = |number| rank_of(if number < pairs { 2 * number + 1 } else { number + pairs });

    let (mut kept, mut steps) = (bytes, Vec::new());
    for bit in (0..count.ilog2()).map(|step| 1 << step) {
        let (partner, is_right) = (rank_of(number ^ bit), number & bit != 0);
        let element = operator.element_len().max(1);
        let middle = kept.len() / element / 2 * element;
        let (left, right) = (kept.part(0..middle), kept.part(middle..kept.len()));
        let given = if is_right { left } else { right };
        kept = if is_right { right } else { left };
        exchange.send(partner, given)?;
        combine_from(exchange, (partner, is_right), kept, operator).await?;
        steps.push((partner, kept, given));
    }
    for (partner, kept, given) in steps.into_iter().rev() {
        exchange.receive_message(partner, given)?;
        exchange.send(partner, kept)?;
        exchange.flush().await?;
    }
    mate.map_or(Ok(()), |mate| exchange.send(mate, bytes))?;
    exchange.flush().await
}

/// Combines a partner's message into `own`, which is the right operand or the left.
async fn combine_from(
    exchange: &mut Exchange<'_>,
    (partner, is_right): (u32, bool),
    own: Bytes,
    operator: &dyn Operator,
) -> Result<()> {
    let theirs = exchange.spare(Spare::Left, own.len())?;
    exchange.receive_message(partner, theirs)?;
    exchange.flush().await?;
    if is_right || operator.is_commutative() {
        own.combine(theirs, own, operator);
    } else {
        theirs.combine(own, theirs, operator);
        own.copy_from(theirs);
    }
    Ok(())
}
