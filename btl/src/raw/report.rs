//! How each peer is reached, and why.

use super::state::State;
use crate::DeviceName;

/// How one device reaches one peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerReport {
    /// The device that this is about.
    pub device: DeviceName,
    /// Its peer.
    pub peer: DeviceName,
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

impl State {
    pub(super) fn report(&mut self, device: DeviceName) -> Vec<PeerReport> {
        let reports = self.peers.all().filter_map(|peer| {
            let entry = &self.peers[peer];
            let details = self.routes.get(entry.route).describe(peer)? + &self.gpu.describe(peer);
            Some(PeerReport {
                device,
                peer: entry.name,
                transport: self.routes.name(entry.route),
                details,
            })
        });
        reports.collect()
    }
}
