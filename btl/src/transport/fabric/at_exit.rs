//! A process that calls `exit` straight after a send has frames in the provider and in its sockets,
//! which would die with it. So it first waits until its peers have them.
//!
//! It says no goodbye, since a later exit handler may still communicate.

use std::mem;
use std::sync::{Arc, Mutex, Once, PoisonError, Weak};

use super::Network;
use super::link::LinkId;
use super::port::Port;
use super::wire::Note;
use crate::fork::Maker;

static NETWORKS: Mutex<Vec<(Maker, Weak<Network>)>> = Mutex::new(Vec::new());

impl Network {
    pub(crate) fn deliver_at_exit(self: &Arc<Self>) {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler does not unwind, and the C library runs it if this one is unloaded.
        HANDLER.call_once(|| _ = unsafe { libc::atexit(deliver) });
        let mut networks = NETWORKS.lock().unwrap_or_else(PoisonError::into_inner);
        networks.retain(|(_, network)| network.strong_count() > 0);
        networks.push((Maker::default(), Arc::downgrade(self)));
    }
}

/// A forked child inherits the handler, and may find the lock held.
extern "C" fn deliver() {
    let networks = NETWORKS.try_lock().map(|mut all| mem::take(&mut *all)).unwrap_or_default();
    let own = networks.iter().filter(|(maker, _)| maker.is_this_process());
    own.filter_map(|(_, network)| network.upgrade()).for_each(|network| network.deliver_all());
}

impl Port {
    /// Moves the confirmations on. True once every peer has given its own. `probing` is as for
    /// [`take_leave`](Self::take_leave).
    pub(super) fn have_frames_confirmed(&mut self, probing: bool) -> bool {
        self.poll_rails(true);
        (0..self.links.len()).fold(true, |all, id| all & self.is_confirmed(id, probing))
    }

    fn is_confirmed(&mut self, id: LinkId, probing: bool) -> bool {
        let link = &mut self.links[id];
        match link.confirmation {
            _ if !link.is_open() => true,
            Confirmation::Unasked => {
                let frames = link.next_out.into();
                link.confirmation = Confirmation::Awaited(frames);
                self.tell(id, Note::Confirm { frames });
                false
            }
            Confirmation::Awaited(_) => probing && link.frames == 0 && !self.probe(id),
            Confirmation::Given => true,
        }
    }

    pub(super) fn take_confirmation(&mut self, id: LinkId, frames: u64) -> Option<()> {
        let confirmation = &mut self.links[id].confirmation;
        (*confirmation == Confirmation::Awaited(frames))
            .then(|| *confirmation = Confirmation::Given)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Confirmation {
    Unasked,
    /// Of this many frames.
    Awaited(u64),
    Given,
}
