//! Broadcasts: down a binary tree of the hosts, and then down each host's own tree.

use crate::collective::Result;
use crate::collective::bytes::Bytes;
use crate::collective::exchange::{Exchange, PIECE, Part};
use crate::collective::layout::{Layout, Role};

/// Hosts pass on messages of this length, which is long enough to keep a network busy.
const SEGMENT: usize = 16 * PIECE;

/// Passes `bytes` from the parent to the children, a piece in each round. A flush must follow.
pub(super) async fn descend(
    exchange: &mut Exchange<'_>,
    role: &Role<'_>,
    bytes: Bytes,
) -> Result<()> {
    for index in 0..bytes.len().div_ceil(PIECE).max(1) {
        let piece = bytes.piece(index, PIECE);
        if let Some((parent, _)) = role.parent {
            exchange.receive(parent, Part::whole(piece.len()), piece).await?;
            exchange.flush().await?;
        }
        exchange.share(role.children().map(|child| child.0), piece).await?;
        exchange.next_round();
    }
    Ok(())
}

/// Where the host's leader gets the bytes from, and where it passes them.
fn neighbours_among_hosts(layout: &Layout, root: u32) -> (Option<u32>, [Option<u32>; 2]) {
    let (hosts, count) = (&layout.hosts, layout.hosts.count());
    let first = hosts.index_of(layout.position_of(root));
    let leader = |number: usize| match number {
        0 => root,
        _ => layout.rank_at(hosts.span((first + number) % count).start),
    };
    let own = (hosts.own + count - first) % count;
    let children = [1, 2].map(|child| Some(2 * own + child).filter(|&it| it < count).map(leader));
    (own.checked_sub(1).map(|it| leader(it / 2)), children)
}

/// Returns the root's length, which below a [`PIECE`] may differ from this rank's.
#[inline(always)]
pub(in super::super) async fn broadcast(
    exchange: &mut Exchange<'_>,
    (layout, root): (&Layout, u32),
    buffer: Bytes,
) -> Result<usize> {
    let role = layout.role(layout.levels_in_host(), Some(layout.position_of(root)));
    let (source, hosts) = match role.parent.is_none() && !layout.is_one_host() {
        true => neighbours_among_hosts(layout, root),
        false => Default::default(),
    };
    if buffer.len() >= PIECE {
        for index in 0..buffer.len().div_ceil(SEGMENT) {
            let segment = buffer.piece(index, SEGMENT);
            source.map_or(Ok(()), |source| exchange.receive_message(source, segment))?;
            exchange.flush().await?;
            hosts.into_iter().flatten().try_for_each(|host| exchange.send(host, segment))?;
            descend(exchange, &role, segment).await?;
        }
        return exchange.flush().await.map(|()| buffer.len());
    }

    let len = match (source, &role.parent) {
        (Some(source), _) => exchange.fetch(source, buffer).await?,
        (_, Some((parent, _))) => exchange.receive_any(*parent, buffer).await?,
        _ => buffer.len(),
    };
    let has_children = hosts[0].is_some() || !role.led.is_empty();
    if len >= PIECE || len > buffer.len() && has_children {
        return Err(exchange.mismatch(root));
    }
    let bytes = buffer.piece(0, len);
    hosts.into_iter().flatten().try_for_each(|host| exchange.send(host, bytes))?;
    if !role.led.is_empty() {
        exchange.share(role.children().map(|child| child.0), bytes).await?;
    }
    exchange.end_round().await.map(|()| len)
}
