//! Opens links.
//!
//! A process publishes the endpoints of its first port only. A peer sends its handshake there, naming
//! its own endpoints, and the device that it wants replies from its own port. If two devices connect
//! to each other at once, each opens on whichever handshake comes first.

use std::mem;

use bytelane_fabric::{Connections, Grade, Pair, Route};
use zerocopy::IntoBytes;

use super::link::{Link, Phase};
use super::network::Process;
use super::path::Path;
use super::race::Race;
use super::rails::Rails;
use super::trial::{Failure, Stage, Trial};
use super::wire::{Handle, Handshake, HandshakeHead, NicPair};
use crate::sys::host_name;
use crate::transport::{VERSION, check_version};
use crate::{DeviceName, Result};

impl Link {
    /// Queues the first handshake of an unused link, or starts the race that precedes it.
    pub(super) fn connect(&mut self, process: &Process, rails: &mut Rails) {
        let Phase::Unused(route) = mem::replace(&mut self.phase, Phase::Connecting) else {
            unreachable!("it has been used")
        };
        match paths_of(rails, &route) {
            Ok(paths) => self.set_paths(rails, route.stack, paths),
            Err(error) => return self.fail(&error),
        }
        match route.is_certain {
            true => self.queue_handshake(process, rails, false),
            false => self.race = Some(Race::before_handshake()),
        }
    }

    fn set_paths(&mut self, rails: &Rails, stack: [u8; 4], paths: Vec<Path>) {
        let can_move = paths.len() > 1 && rails.connections == Connections::Tcp;
        self.main = paths.iter().position(|path| path.is_used).unwrap_or(0);
        (self.paths, self.stack, self.race) = (paths, stack, None);
        self.unacknowledged = can_move.then(Default::default);
    }

    pub(super) fn note_rails_in_use(&self, rails: &mut Rails) {
        self.paths.iter().for_each(|path| rails[path.rail].is_used |= path.is_used);
        rails[self.paths[self.main].rail].carries_frames = true;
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
                && let Ok(path) = path_back(rails, handshake.main_pair())
            {
                self.phase = Phase::Connecting;
                self.set_paths(rails, head.stack, vec![path]);
                self.queue_handshake(process, rails, true);
            }
            self.refusal = Some(mismatch);
        } else if is_new {
            match pairs.iter().map(|pair| path_back(rails, pair)).collect() {
                Ok(paths) => {
                    (self.phase, self.far) = (Phase::Open, Some(head.handle));
                    self.set_paths(rails, head.stack, paths);
                    self.paths[self.main].liveness.expect_connection();
                }
                Err(error) => self.fail(&error),
            }
        } else if self.fence.is_some() {
            if self.far.is_none()
                && let Ok(path) = path_back(rails, handshake.main_pair())
            {
                self.far = Some(head.handle);
                self.set_paths(rails, head.stack, vec![path]);
            }
            self.owe_rejection(true);
        }
        if self.is_open() {
            self.note_rails_in_use(rails);
            if head.is_reply == 0 {
                self.queue_handshake(process, rails, true);
            }
        }
    }

    pub(super) fn queue_handshake(&mut self, process: &Process, rails: &mut Rails, is_reply: bool) {
        let head = HandshakeHead {
            receivers_cookie: *self.cookie.as_bytes(),
            senders_cookie: *process.cookie.as_bytes(),
            to: self.name.into(),
            from: DeviceName { process: process.name, index: self.device }.into(),
            handle: Handle { link: (self.id as u32).into(), secret: self.secret.into() },
            is_reply: is_reply.into(),
            stack: process.choice.stack(),
        };
        let pairs = Vec::from_iter(self.paths.iter().map(|path| NicPair {
            senders_nic: path.rail as u8,
            receivers_nic: path.far_rail as u8,
            is_spare: !path.is_used,
            has_failed: path.trial.stage == Stage::Failed,
            grade: path.grade.to_bytes(),
            endpoint: rails[path.rail].name.clone(),
        }));
        let handshake = Handshake { head, version: VERSION.into(), host: host_name(), pairs };
        self.handshakes.push_back(handshake.to_bytes());
        self.note_rails_in_use(rails);
    }
}

/// Without this, the handshake's sender would take this process for a stopped one, and wait.
pub(super) fn reject(rails: &mut Rails, handshake @ Handshake { head, .. }: &Handshake) {
    if let Ok(path) = path_back(rails, handshake.main_pair()) {
        rails[path.rail].send_out_of_band(path.address, head.handle.as_bytes(), None);
    }
}

fn paths_of(rails: &mut Rails, route: &Route) -> Result<Vec<Path>> {
    let mut paths = Vec::<Path>::new();
    for &Pair { near, far, ref door, grade, .. } in &route.pairs {
        let path = match door {
            Some(door) => rails.path((near, far), door, grade)?,
            // The peer's reply names that endpoint, and nothing is sent there before.
            None => Path::new((near, far), paths[0].address, grade),
        };
        paths.push(Path { is_used: route.is_certain, ..path });
    }
    Ok(paths)
}

fn path_back(rails: &mut Rails, pair: &NicPair) -> Result<Path> {
    let ends = (pair.receivers_nic.into(), pair.senders_nic.into());
    let path = rails.path(ends, &pair.endpoint, Grade::from_peer(pair.grade))?;
    let trial = match *pair {
        NicPair { is_spare: false, .. } => Trial::at(Stage::Proven),
        NicPair { has_failed: true, .. } => Trial::failed(Failure::Silent),
        _ => Trial::default(),
    };
    Ok(Path { is_used: !pair.is_spare, trial, ..path })
}
