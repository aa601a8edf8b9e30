//! A device's transports. The built-in ones are called directly, so that they inline.

use std::os::fd::BorrowedFd;

use crate::transport::Transport;
use crate::transport::loopback::{self, Loopback};
use crate::transport::shm::{self, Shm};

/// Which transport leads to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Shm,
    Loopback,
    Registered(u8),
}

pub(super) struct Routes {
    pub(super) shm: Shm,
    pub(super) loopback: Loopback,
    pub(super) registered: Vec<(&'static str, Box<dyn Transport>)>,
}

impl Routes {
    pub(super) fn count(&self) -> usize {
        self.registered.len() + 2
    }

    /// The routes in order of preference: a registered transport comes before shared memory.
    pub(super) fn nth(&self, position: usize) -> Route {
        match position.checked_sub(1) {
            None => Route::Loopback,
            Some(index) if index < self.registered.len() => Route::Registered(index as u8),
            Some(_) => Route::Shm,
        }
    }

    #[inline(always)]
    pub(super) fn get(&mut self, route: Route) -> &mut dyn Transport {
        match route {
            Route::Shm => &mut self.shm,
            Route::Loopback => &mut self.loopback,
            Route::Registered(index) => &mut *self.registered[usize::from(index)].1,
        }
    }

    pub(super) fn name(&self, route: Route) -> &'static str {
        match route {
            Route::Shm => shm::NAME,
            Route::Loopback => loopback::NAME,
            Route::Registered(index) => self.registered[usize::from(index)].0,
        }
    }

    /// Whether nothing but shared memory can have a message.
    #[inline(always)]
    pub(super) fn only_shm(&self) -> bool {
        self.loopback.is_empty() && self.registered.is_empty()
    }

    /// By registered transport: the file descriptor that announces its work, if it has one.
    pub(super) fn readiness(&self) -> impl Iterator<Item = Option<BorrowedFd<'_>>> {
        self.registered.iter().map(|(_, transport)| transport.readiness())
    }
}
