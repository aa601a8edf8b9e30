//! What the network does when its process calls `exit`.
//!
//! Frames in the provider and in its sockets would die with the process, so it first waits until its
//! peers have them. Then it keeps other threads out of libfabric, whose destructor is about to run.
//!
//! The program's own exit handlers may communicate, so both come as late as they safely can, and no
//! disconnect is sent.

use std::mem;
use std::sync::{Arc, Once, Weak};

use antidote::Mutex;
use rustix::thread::{Pid, gettid};

use super::Network;
use crate::sys::fork::Maker;

static NETWORKS: Mutex<Vec<(Maker, Weak<Network>)>> = Mutex::new(Vec::new());

/// Destructors run after all exit handlers, in the order in which their libraries were loaded.
#[used]
// SAFETY: the section holds functions that take no arguments, and are called once.
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = finish;

impl Network {
    pub(crate) fn finish_at_exit(self: &Arc<Self>) {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            if bytelane_fabric::is_torn_down_first() {
                // SAFETY: it does not unwind, and the C library runs it if this one is unloaded.
                unsafe { libc::atexit(finish) };
            }
        });
        // The linker keeps only what is referred to.
        std::hint::black_box(&DESTRUCTOR);
        let mut networks = NETWORKS.lock();
        networks.retain(|(_, network)| network.strong_count() > 0);
        networks.push((Maker::default(), Arc::downgrade(self)));
    }
}

/// A forked child inherits this, and may find the lock held.
extern "C" fn finish() {
    let networks = NETWORKS.try_lock().map(|mut all| mem::take(&mut *all)).unwrap_or_default();
    let own = networks.iter().filter(|(maker, _)| maker.is_this_process());
    let own = Vec::from_iter(own.filter_map(|(_, network)| network.upgrade()));
    // They may be each other's peers.
    own.iter().for_each(|network| network.flush());
    for mut port in own.iter().flat_map(|it| it.open_ports()).filter_map(|it| it.lock_briefly()) {
        port.rails.iter_mut().for_each(|rail| rail.gate = Gate(Some(gettid())));
    }
}

/// Which threads may use a rail's endpoint: all, or else only the one that is exiting.
#[derive(Default)]
pub(super) struct Gate(Option<Pid>);

impl Gate {
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.0.is_none_or(|exiting| exiting == gettid())
    }
}
