//! A port's links, and the work list of those that have something to send or to report.

use std::mem;
use std::ops::{Deref, DerefMut};

use bytelane_fabric::Route;
use bytelane_modex::Cookie;

use super::link::{Link, LinkId, Phase};
use super::wire::Handle;
use crate::sys::random;
use crate::{DeviceName, Peer, Result};

#[derive(Default)]
pub(super) struct Links {
    /// None is ever removed, since a lost peer that is heard again must still be rejected.
    all: Vec<Link>,
    scheduled: Vec<LinkId>,
}

impl Links {
    /// Without a route, it is for a peer that has sent the first handshake.
    pub(super) fn add(
        &mut self,
        near: (u16, Peer),
        far: (DeviceName, Cookie),
        route: Option<Route>,
    ) -> Result<LinkId> {
        let (id, phase) = (self.all.len(), route.map_or(Phase::Connecting, Phase::Unused));
        self.all.push(Link::new((id, u64::from_ne_bytes(random()?)), near, far, phase));
        Ok(id)
    }

    /// The link that a frame is for, if the frame has its secret.
    pub(super) fn find(&self, handle: Handle) -> Option<LinkId> {
        let link = self.all.get(handle.link.get() as LinkId)?;
        (link.secret == handle.secret.get()).then_some(link.id)
    }

    /// Puts a link on the work list, where it stays until it has nothing left to do. Whoever may
    /// give a link work, or fail it, takes it from here.
    pub(super) fn schedule(&mut self, id: LinkId) -> &mut Link {
        if !mem::replace(&mut self.all[id].is_scheduled, true) {
            self.scheduled.push(id);
        }
        &mut self.all[id]
    }

    pub(super) fn scheduled(&self) -> &[LinkId] {
        &self.scheduled
    }

    /// Takes a link off the work list. The last one takes its `position`.
    pub(super) fn unschedule(&mut self, position: usize) {
        self.all[self.scheduled.swap_remove(position)].is_scheduled = false;
    }
}

impl Deref for Links {
    type Target = [Link];

    fn deref(&self) -> &[Link] {
        &self.all
    }
}

impl DerefMut for Links {
    fn deref_mut(&mut self) -> &mut [Link] {
        &mut self.all
    }
}
