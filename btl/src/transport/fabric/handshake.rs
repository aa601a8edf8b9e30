//! Opens links.
//!
//! A process publishes the endpoints of its first port only. A peer sends its handshake there, naming
//! its own endpoints, and the device that it wants replies from its own port. If two devices connect
//! to each other at once, each opens on whichever handshake comes first.

use bytelane_fabric::Route;
use zerocopy::IntoBytes;

use super::link::{Link, Phase};
use super::network::Process;
use super::rails::{Path, Rails};
use super::wire::{Handle, Handshake, HandshakeHead, NicPair};
use crate::sys::host_name;
use crate::transport::{VERSION, check_version};
use crate::{DeviceName, Result};

impl Link {
    /// Queues the first handshake of an unused link.
    pub(super) fn connect(&mut self, process: &Process, rails: &mut Rails) {
        let Phase::Unused(Route { door, pairs, .. }) = &self.phase else { return };
        let (path, pairs) = (rails.path(pairs[0], door), pairs.clone());
        self.phase = Phase::Connecting;
        match path {
            Ok(path) => {
                self.paths = vec![path];
                self.queue_handshake(process, rails, &pairs, false);
            }
            Err(error) => self.fail(&error),
        }
    }

    /// Takes the peer's handshake, whether it is the first or a reply.
    pub(super) fn accept(&mut self, process: &Process, rails: &mut Rails, handshake: &Handshake) {
        let Handshake { head, version, pairs, .. } = handshake;
        let is_new = matches!(self.phase, Phase::Unused(_) | Phase::Connecting);
        if let Err(mismatch) = check_version(version) {
            tracing::warn!("refused a connection: {mismatch}");
            // The reply shows the peer this end's version.
            if is_new
                && head.is_reply == 0
                && let Ok(path) = path_back(rails, &pairs[0])
            {
                (self.phase, self.paths) = (Phase::Connecting, vec![path]);
                self.reply(process, rails);
            }
            self.refusal = Some(mismatch);
        } else if is_new {
            match pairs.iter().map(|pair| path_back(rails, pair)).collect() {
                Ok(paths) => {
                    (self.phase, self.far, self.paths) = (Phase::Open, Some(head.handle), paths);
                    self.paths[0].liveness.expect_connection();
                }
                Err(error) => self.fail(&error),
            }
        } else if self.fence.is_some() {
            if self.far.is_none()
                && let Ok(path) = path_back(rails, &pairs[0])
            {
                (self.far, self.paths) = (Some(head.handle), vec![path]);
            }
            self.owe_rejection(true);
        }
        if self.is_open() {
            rails[self.paths[0].rail].carries_frames = true;
            if head.is_reply == 0 {
                self.reply(process, rails);
            }
        }
    }

    fn reply(&mut self, process: &Process, rails: &mut Rails) {
        let pairs = Vec::from_iter(self.paths.iter().map(|path| (path.rail, path.far_rail)));
        self.queue_handshake(process, rails, &pairs, true);
    }

    fn queue_handshake(
        &mut self,
        process: &Process,
        rails: &mut Rails,
        pairs: &[(usize, usize)],
        is_reply: bool,
    ) {
        let head = HandshakeHead {
            receivers_cookie: *self.cookie.as_bytes(),
            senders_cookie: *process.cookie.as_bytes(),
            to: self.name.into(),
            from: DeviceName { process: process.name, index: self.device }.into(),
            handle: Handle { link: (self.id as u32).into(), secret: self.secret.into() },
            is_reply: is_reply.into(),
        };
        let pairs = Vec::from_iter(pairs.iter().map(|&(rail, far_rail)| NicPair {
            senders_nic: rail as u8,
            receivers_nic: far_rail as u8,
            endpoint: rails[rail].name.clone(),
        }));
        let handshake = Handshake { head, version: VERSION.into(), host: host_name(), pairs };
        self.handshakes.push_back(handshake.to_bytes());
        rails[self.paths[0].rail].carries_frames = true;
    }
}

/// Without this, the handshake's sender would take this process for a stopped one, and wait.
pub(super) fn reject(rails: &mut Rails, Handshake { head, pairs, .. }: &Handshake) {
    if let Ok(path) = path_back(rails, &pairs[0]) {
        rails[path.rail].send_out_of_band(path.address, head.handle.as_bytes(), None);
    }
}

fn path_back(rails: &mut Rails, pair: &NicPair) -> Result<Path> {
    rails.path((pair.receivers_nic.into(), pair.senders_nic.into()), &pair.endpoint)
}
