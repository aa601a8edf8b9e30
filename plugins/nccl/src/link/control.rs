//! Control messages to a peer, and errors about one.

use bytelane::Peer;
use bytelane::raw::Device;

use super::wire::Head;
use crate::error::Error;

/// The context of a posted message whose end nobody awaits.
pub(super) const UNAWAITED: u64 = u64::MAX;

/// It fails only if the peer has gone, which an event reports.
pub(super) fn tell<H: Head>(device: &mut Device, peer: Peer, head: &H) {
    // SAFETY: the body is empty.
    _ = unsafe { device.post_send(peer, H::TAG, head.as_bytes(), &[], UNAWAITED) };
}

/// Says which process an error is about. Its engine's rank is its pid.
pub(super) fn blame(device: &mut Device, peer: Peer, error: impl Into<Error>) -> Error {
    let pid = device.peer_name(peer).process.rank;
    match (device.peer_host(peer), error.into()) {
        (Some(host), Error::Remote(why)) => {
            Error::Remote(format!("process {pid} on {host}: {why}"))
        }
        (_, error) => error,
    }
}
