//! Opens links.
//!
//! A process publishes the endpoints of its first port only. A caller greets it there, naming its
//! own endpoints, and the device that it wants answers from its own port. If two devices call each
//! other at once, each opens on whichever greeting comes first.

use bytelane_fabric::Route;
use bytelane_modex::Cookie;
use zerocopy::IntoBytes;

use super::link::{Link, LinkId, Path, Phase};
use super::port::Port;
use super::wire::{Handle, Handshake, HandshakeHead, NicPair};
use crate::sys::{host_name, random};
use crate::transport::{VERSION, check_version};
use crate::{DeviceName, Error, Peer, Result};

impl Port {
    /// Without a route, it is for a peer that has called.
    pub(super) fn add_link(
        &mut self,
        near: (u16, Peer),
        far: (DeviceName, Cookie),
        route: Option<Route>,
    ) -> Result<LinkId> {
        let phase = route.map_or(Phase::Connecting, Phase::Unused);
        self.links.push(Link::new(near, far, u64::from_ne_bytes(random()?), phase));
        Ok(self.links.len() - 1)
    }

    /// Whether the link is open. If it is unused, this calls the peer.
    pub(super) fn open_link(&mut self, link: LinkId) -> bool {
        if let Phase::Unused(Route { door, pairs, .. }) = &self.links[link].phase {
            let (door, pairs) = (door.clone(), pairs.clone());
            self.links[link].phase = Phase::Connecting;
            match self.path(pairs[0], &door) {
                Ok(path) => {
                    self.links[link].paths = vec![path];
                    self.greet(link, &pairs, false);
                }
                Err(error) => self.fail(link, &error),
            }
            self.progress_links();
        }
        self.links[link].is_open()
    }

    fn path(&mut self, (rail, far_rail): (usize, usize), endpoint: &[u8]) -> Result<Path> {
        let own = self.rails.get_mut(rail).ok_or_else(|| Error::Malformed("greeting".into()))?;
        Ok(Path::new(rail, far_rail, own.address_of(endpoint)?))
    }

    fn greet(&mut self, id: LinkId, pairs: &[(usize, usize)], is_reply: bool) {
        let link = &mut self.links[id];
        let head = HandshakeHead {
            receivers_cookie: *link.cookie.as_bytes(),
            senders_cookie: *self.process.cookie.as_bytes(),
            to: link.name.into(),
            from: DeviceName { process: self.process.name, index: link.device }.into(),
            handle: Handle { link: (id as u32).into(), secret: link.secret.into() },
            is_reply: is_reply.into(),
        };
        let nics = pairs.iter().map(|&(rail, far_rail)| NicPair {
            senders_nic: rail as u8,
            receivers_nic: far_rail as u8,
            endpoint: self.rails[rail].name.clone(),
        });
        let handshake =
            Handshake { head, version: VERSION.into(), host: host_name(), pairs: nics.collect() };
        link.handshakes.push_back(handshake.to_bytes());
        self.rails[link.paths[0].rail].carries_frames = true;
        self.list(id);
    }

    /// Passes a greeting to the service thread, which can open the device that it is for.
    pub(super) fn hear_greeting(&mut self, handshake: Handshake) {
        if Cookie::from_bytes(handshake.head.receivers_cookie) == self.process.cookie {
            self.process.announce(handshake);
        } else {
            tracing::info!("refused a greeting that lacked this process's cookie");
            self.reject(&handshake);
        }
    }

    /// Without this, the caller would take this process for a stopped one, and wait.
    pub(super) fn reject(&mut self, Handshake { head, pairs, .. }: &Handshake) {
        if let Ok(path) = self.path(pair(&pairs[0]), &pairs[0].endpoint) {
            self.rails[path.rail].send_out_of_band(path.address, head.handle.as_bytes(), None);
        }
    }

    pub(super) fn accept(&mut self, id: LinkId, handshake: Handshake) {
        let Handshake { head, version, pairs, .. } = &handshake;
        let is_new = matches!(self.links[id].phase, Phase::Unused(_) | Phase::Connecting);
        if let Err(mismatch) = check_version(version) {
            tracing::warn!("refused a connection: {mismatch}");
            // The answer shows the caller this end's version.
            if is_new
                && head.is_reply == 0
                && let Ok(path) = self.path(pair(&pairs[0]), &pairs[0].endpoint)
            {
                (self.links[id].phase, self.links[id].paths) = (Phase::Connecting, vec![path]);
                self.greet(id, &[pair(&pairs[0])], true);
            }
            self.links[id].refusal = Some(mismatch);
            self.list(id);
        } else if is_new {
            match pairs.iter().map(|it| self.path(pair(it), &it.endpoint)).collect() {
                Ok(paths) => self.links[id].open(head.handle, paths),
                Err(error) => self.fail(id, &error),
            }
        } else if self.links[id].fence.is_some() {
            if self.links[id].far.is_none()
                && let Ok(path) = self.path(pair(&pairs[0]), &pairs[0].endpoint)
            {
                (self.links[id].far, self.links[id].paths) = (Some(head.handle), vec![path]);
            }
            self.links[id].fence.iter_mut().for_each(|fence| fence.owes_rejection = true);
        }
        if self.links[id].is_open() {
            let paths = &self.links[id].paths;
            self.rails[paths[0].rail].carries_frames = true;
            if head.is_reply == 0 {
                let pairs: Vec<_> = paths.iter().map(|path| (path.rail, path.far_rail)).collect();
                self.greet(id, &pairs, true);
            }
            self.list(id);
            self.mailbox_of(id).wake();
            self.take_early_frames(id);
        }
        self.progress_links();
    }
}

/// This end's NIC, and the sender's.
fn pair(pair: &NicPair) -> (usize, usize) {
    (pair.receivers_nic.into(), pair.senders_nic.into())
}
