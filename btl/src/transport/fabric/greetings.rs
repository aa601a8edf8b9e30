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
use super::wire::{Greeting, GreetingHead, Handle, Way};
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
        let phase = route.map_or(Phase::Calling, Phase::Unused);
        self.links.push(Link::new(near, far, u64::from_ne_bytes(random()?), phase));
        Ok(self.links.len() - 1)
    }

    /// Whether the link is open. If it is unused, this calls the peer.
    pub(super) fn open_link(&mut self, link: LinkId) -> bool {
        if let Phase::Unused(Route { door, pairs, .. }) = &self.links[link].phase {
            let (door, pairs) = (door.clone(), pairs.clone());
            self.links[link].phase = Phase::Calling;
            match self.path(pairs[0], &door) {
                Ok(path) => {
                    self.links[link].paths = vec![path];
                    self.greet(link, &pairs, false);
                }
                Err(error) => self.lose(link, &error),
            }
            self.tend_links();
        }
        self.links[link].is_open()
    }

    fn path(&mut self, (rail, far_rail): (usize, usize), endpoint: &[u8]) -> Result<Path> {
        let own = self.rails.get_mut(rail).ok_or_else(|| Error::Malformed("greeting".into()))?;
        Ok(Path::new(rail, far_rail, own.address_of(endpoint)?))
    }

    fn greet(&mut self, id: LinkId, pairs: &[(usize, usize)], is_answer: bool) {
        let link = &mut self.links[id];
        let head = GreetingHead {
            addressees_cookie: *link.cookie.as_bytes(),
            senders_cookie: *self.home.cookie.as_bytes(),
            to: link.name.into(),
            from: DeviceName { process: self.home.name, index: link.device }.into(),
            handle: Handle { link: (id as u32).into(), secret: link.secret.into() },
            is_answer: is_answer.into(),
        };
        let ways = pairs.iter().map(|&(rail, far_rail)| Way {
            senders_nic: rail as u8,
            addressees_nic: far_rail as u8,
            endpoint: self.rails[rail].name.clone(),
        });
        let greeting =
            Greeting { head, version: VERSION.into(), host: host_name(), ways: ways.collect() };
        link.greetings.push_back(greeting.to_bytes());
        self.rails[link.paths[0].rail].carries_frames = true;
        self.list(id);
    }

    /// Passes a greeting to the service thread, which can open the device that it is for.
    pub(super) fn hear_greeting(&mut self, greeting: Greeting) {
        if Cookie::from_bytes(greeting.head.addressees_cookie) == self.home.cookie {
            self.home.announce(greeting);
        } else {
            tracing::info!("refused a greeting that lacked this process's cookie");
            self.reject(&greeting);
        }
    }

    /// Without this, the caller would take this process for a stopped one, and wait.
    pub(super) fn reject(&mut self, Greeting { head, ways, .. }: &Greeting) {
        if let Ok(path) = self.path(pair(&ways[0]), &ways[0].endpoint) {
            self.rails[path.rail].signal(path.address, head.handle.as_bytes(), None);
        }
    }

    pub(super) fn accept(&mut self, id: LinkId, greeting: Greeting) {
        let Greeting { head, version, ways, .. } = &greeting;
        let is_new = matches!(self.links[id].phase, Phase::Unused(_) | Phase::Calling);
        if let Err(mismatch) = check_version(version) {
            tracing::warn!("refused a connection: {mismatch}");
            // The answer shows the caller this end's version.
            if is_new
                && head.is_answer == 0
                && let Ok(path) = self.path(pair(&ways[0]), &ways[0].endpoint)
            {
                (self.links[id].phase, self.links[id].paths) = (Phase::Calling, vec![path]);
                self.greet(id, &[pair(&ways[0])], true);
            }
            self.links[id].refusal = Some(mismatch);
            self.list(id);
        } else if is_new {
            match ways.iter().map(|way| self.path(pair(way), &way.endpoint)).collect() {
                Ok(paths) => self.links[id].open(head.handle, paths),
                Err(error) => self.lose(id, &error),
            }
        } else if self.links[id].fence.is_some() {
            if self.links[id].far.is_none()
                && let Ok(path) = self.path(pair(&ways[0]), &ways[0].endpoint)
            {
                (self.links[id].far, self.links[id].paths) = (Some(head.handle), vec![path]);
            }
            self.links[id].fence.iter_mut().for_each(|fence| fence.owes_rejection = true);
        }
        if self.links[id].is_open() {
            let paths = &self.links[id].paths;
            self.rails[paths[0].rail].carries_frames = true;
            if head.is_answer == 0 {
                let pairs: Vec<_> = paths.iter().map(|path| (path.rail, path.far_rail)).collect();
                self.greet(id, &pairs, true);
            }
            self.list(id);
            self.mailbox_of(id).rouse();
            self.take_early_frames(id);
        }
        self.tend_links();
    }
}

/// This end's NIC, and the sender's.
fn pair(way: &Way) -> (usize, usize) {
    (way.addressees_nic.into(), way.senders_nic.into())
}
