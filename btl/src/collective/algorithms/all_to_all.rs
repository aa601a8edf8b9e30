//! All-to-alls beyond the slots of one host.

use super::gather::Run;
use crate::collective::Result;
use crate::collective::bytes::Spare;
use crate::collective::call::Blocks;
use crate::collective::exchange::Exchange;
use crate::collective::layout::Layout;

/// A rank exchanges with so many others at a time.
const WINDOW: u32 = 32;

/// A message for each block that is not empty.
pub(in super::super) async fn pairwise(
    exchange: &mut Exchange<'_>,
    (input, output): (Blocks<'_>, Blocks<'_>),
) -> Result<()> {
    let (own, size) = (exchange.rank, exchange.size);
    for step in 0..size {
        // Both ends of a pair are at the same step.
        let rank = (step + size - own) % size;
        let (mut outgoing, incoming) = (input.of(rank), output.of(rank));
        if rank != own {
            if outgoing.is(incoming) && outgoing.len().min(incoming.len()) > 0 {
                exchange.flush().await?;
                outgoing = exchange.spare(Spare::Own, outgoing.len())?;
                outgoing.copy_from(input.of(rank));
            }
            (incoming.len() > 0).then(|| exchange.receive_message(rank, incoming)).transpose()?;
            (outgoing.len() > 0).then(|| exchange.send(rank, outgoing)).transpose()?;
        }
        if (step + 1).is_multiple_of(WINDOW) {
            exchange.flush().await?;
        }
    }
    output.of(own).copy_from(input.of(own));
    exchange.flush().await
}

/// For short and equal blocks. Each host's leader gathers its ranks' inputs, sends one message to each
/// other host, and scatters the outputs.
pub(in super::super) async fn by_hosts(
    exchange: &mut Exchange<'_>,
    layout: &Layout,
    (input, output): (Blocks<'_>, Blocks<'_>),
) -> Result<()> {
    let (each, size) = (input.longest(), exchange.size);
    let role = layout.role(layout.levels_in_host(), None);
    // A rank's row has its blocks in the order of their positions.
    let rows = Run::new(exchange, &role, each * size as usize)?;
    let block = |row, column: u32| rows.at(row).piece(column as usize, each);
    (0..size).for_each(|it| block(layout.position, it).copy_from(input.of(layout.rank_at(it))));
    rows.gather(exchange, &role).await?;

    if role.parent.is_none() {
        // Each message has the blocks of one sender after another.
        let (locals, count) = (role.subtree.clone(), layout.hosts.count());
        let len = locals.len() * size as usize * each;
        let (outgoing, incoming) = (exchange.allocate(len)?, exchange.allocate(len)?);
        let hosts = (1..=count).map(|it| layout.hosts.span((layout.hosts.own + it) % count));
        let offset = |position: u32| position as usize * locals.len() * each;
        for host in hosts.clone() {
            let [message, answer] =
                [outgoing, incoming].map(|it| it.part(offset(host.start)..offset(host.end)));
            for (index, row) in locals.clone().enumerate() {
                let blocks =
                    rows.at(row).part(host.start as usize * each..host.end as usize * each);
                message.piece(index, blocks.len()).copy_from(blocks);
            }
            if host == locals {
                answer.copy_from(message);
            } else {
                exchange.send(layout.rank_at(host.start), message)?;
                exchange.receive_message(layout.rank_at(host.start), answer)?;
            }
        }
        exchange.flush().await?;
        let pairs = (0..size).flat_map(|sender| locals.clone().map(move |row| (row, sender)));
        for (index, (row, sender)) in pairs.enumerate() {
            block(row, sender).copy_from(incoming.piece(index, each));
        }
    }

    rows.scatter(exchange, &role).await?;
    (0..size).for_each(|it| output.of(layout.rank_at(it)).copy_from(block(layout.position, it)));
    Ok(())
}
