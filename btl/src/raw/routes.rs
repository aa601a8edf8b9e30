//! A device's transports. The built-in ones are called directly, so that they inline.

use std::os::fd::BorrowedFd;

use crate::transport::Transport;
use crate::transport::fabric::{self, Fabric, Rest};
use crate::transport::loopback::{self, Loopback};
use crate::transport::shm::{self, Shm};

/// Which transport leads to a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Route {
    #[default]
    Shm,
    Loopback,
    Registered(u8),
    Fabric,
}

pub(super) struct Routes {
    pub(super) shm: Shm,
    pub(super) loopback: Loopback,
    pub(super) registered: Vec<(&'static str, Box<dyn Transport>)>,
    /// Once the process has joined the network.
    pub(super) fabric: Option<Box<Fabric>>,
}

impl Routes {
    pub(super) fn count(&self) -> usize {
        self.registered.len() + 2 + usize::from(self.fabric.is_some())
    }

    /// The routes in order of preference: registered transports, shared memory, the network.
    pub(super) fn nth(&self, position: usize) -> Route {
        match position.checked_sub(1) {
            None => Route::Loopback,
            Some(index) if index < self.registered.len() => Route::Registered(index as u8),
            Some(index) if index == self.registered.len() => Route::Shm,
            Some(_) => Route::Fabric,
        }
    }

    #[inline(always)]
    pub(super) fn get(&mut self, route: Route) -> &mut dyn Transport {
        match route {
            Route::Shm => &mut self.shm,
            Route::Loopback => &mut self.loopback,
            Route::Registered(index) => &mut *self.registered[usize::from(index)].1,
            Route::Fabric => self.network(),
        }
    }

    /// For a peer whose route is the fabric.
    pub(super) fn network(&mut self) -> &mut Fabric {
        self.fabric.as_mut().expect("a peer's route is open")
    }

    pub(super) fn name(&self, route: Route) -> &'static str {
        match route {
            Route::Shm => shm::NAME,
            Route::Loopback => loopback::NAME,
            Route::Registered(index) => self.registered[usize::from(index)].0,
            Route::Fabric => fabric::NAME,
        }
    }

    /// Whether nothing but shared memory and the network can have a message.
    #[inline(always)]
    pub(super) fn only_built_in(&self) -> bool {
        self.loopback.is_empty() && self.registered.is_empty()
    }

    /// Whether a transport moves only while it is polled, by the owner or by the service thread.
    pub(super) fn need_polling(&self) -> bool {
        !self.registered.is_empty() || self.fabric.is_some()
    }

    /// The file descriptors that announce those transports' work. None stands for a missing one.
    pub(super) fn readiness(&self) -> impl Iterator<Item = Option<BorrowedFd<'_>>> {
        let registered = self.registered.iter().map(|(_, transport)| transport.readiness());
        registered.chain(self.fabric.iter().flat_map(|fabric| fabric.signals()))
    }

    /// Prepares for a wait on [`readiness`](Self::readiness).
    pub(super) fn rest(&mut self) -> Rest {
        self.fabric.as_mut().map_or(Rest::UntilSignalled, |fabric| fabric.rest())
    }

    pub(super) fn fabric_has_mail(&self) -> bool {
        self.fabric.as_ref().is_some_and(|fabric| fabric.has_mail())
    }
}
