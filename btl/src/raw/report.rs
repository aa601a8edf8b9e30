//! How each peer is reached, and why.

use super::state::State;
use crate::DeviceName;
use crate::messaging::Messenger;

/// How one device reaches one peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerReport {
    /// The device that this is about.
    pub device: DeviceName,
    /// Its peer.
    pub peer: DeviceName,
    /// The peer's host, if its address or its connection has told.
    pub host: Option<String>,
    /// `self`, `shm`, `fabric`, or a registered transport's name.
    pub transport: &'static str,
    /// What the transport does for this peer, with the reason for any fallback.
    pub details: String,
}

impl PeerReport {
    /// The line that the `report` setting prints. `host` is the peer's.
    pub fn line(&self, host: &str) -> String {
        let short = |name: DeviceName| {
            let mut text = format!("rank {}", name.process.rank);
            if name.process.job != self.device.process.job {
                text = name.process.to_string();
            }
            if name.index != 0 {
                text += &format!(" device {}", name.index);
            }
            text
        };
        let (device, peer) = (short(self.device), short(self.peer));
        format!("bytelane: {device} -> {peer} ({host}): {}, {}", self.transport, self.details)
    }
}

/// One for each peer that has been used.
pub(super) fn of(device: DeviceName, state: &mut State) -> Vec<PeerReport> {
    state.is_calm = false;
    let Messenger { peers, transports, .. } = &mut state.messenger;
    transports.admit_local(peers);
    let reports = peers.iter().filter_map(|(peer, entry)| {
        let details =
            transports.get(entry.route.id).describe(peer)? + &state.rma.gpu.describe(peer);
        Some(PeerReport {
            device,
            peer: entry.name,
            host: entry.host.clone(),
            transport: entry.route.name,
            details,
        })
    });
    reports.collect()
}
