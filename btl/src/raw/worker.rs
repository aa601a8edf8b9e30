//! A device as the process holds it: there for peers and the service thread, with an owner or not.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::routes::Route;
use super::state::State;
use super::watch::Watch;
use crate::sys::handover::{Handover, Visit};
use crate::sys::{Doorbell, Poller};
use crate::transport::fabric::{Greeting, Rest};
use crate::transport::shm::Caller;

/// How long a visitor waits for more work, since requests tend to come in runs.
const LINGER: Duration = Duration::from_micros(50);

/// How long one visit may keep the service thread from the other devices.
const LONGEST_VISIT: Duration = Duration::from_millis(5);

pub(super) struct Worker {
    pub(super) state: Handover<State>,
    pub(super) watch: Arc<Watch>,
    pub(super) owned: AtomicBool,
    pub(super) doorbell: Arc<Doorbell>,
    /// The doorbell, and whatever else should wake the owner.
    pub(super) wakers: Poller,
}

/// Why the service thread has come.
pub(super) enum Errand {
    /// A peer wants to connect.
    Accept(Caller),
    /// A peer on the network wants to connect, or has answered.
    Greet(Greeting),
    /// A peer's socket is readable.
    Attend,
    /// The owner has left work undone, or a transport that needs polling has some.
    Tend,
}

impl Worker {
    /// Takes the device over from its owner. `before_leaving` sees it as it is left. True if
    /// traffic moved and the owner is still away.
    pub(super) fn run(&self, errand: Errand, before_leaving: impl FnOnce(&State)) -> bool {
        let mut state = self.state.visit();
        state.stir();
        let (news, wanted) = match errand {
            Errand::Accept(caller) => {
                let (routes, mut host) = state.host(Route::Shm);
                routes.shm.accept(caller, &mut host);
                (true, false)
            }
            Errand::Greet(greeting) => {
                let (routes, mut host) = state.host(Route::Fabric);
                routes.network().accept(greeting, &mut host);
                (true, false)
            }
            Errand::Attend => (true, state.routes.shm.attend()),
            Errand::Tend => (state.refused, false),
        };
        let moved = work(&mut state, wanted);
        let rest = state.routes.rest();
        if news || moved || state.routes.fabric_has_mail() || state.routes.shm.has_message() {
            // An owner who is about to sleep has tried too early, and is woken by the next visit.
            state.refused &= !state.routes.shm.wake_owner();
        }
        let must_poll = |readiness: Option<_>| readiness.is_none() || state.set_aside_is_full();
        self.watch.visited(
            state.has_unfinished_business()
                || rest != Rest::UntilSignalled
                || state.routes.fabric_has_mail()
                || state.routes.readiness().any(must_poll),
        );
        before_leaving(&state);
        (moved || rest == Rest::None) && !state.owner_is_waiting()
    }
}

/// Does the owner's work for as long as there is some and the owner does not want to.
fn work(state: &mut Visit<'_, State>, nudged: bool) -> bool {
    let start = Instant::now();
    let mut last_moved = None;
    loop {
        state.moved = false;
        state.progress();
        if nudged || state.routes.need_polling() || state.awaits_answers() {
            state.set_messages_aside();
        }
        let now = Instant::now();
        if state.moved {
            last_moved = Some(now);
        }
        let hopeful = last_moved.is_some_and(|last| now - last < LINGER);
        if !hopeful || state.owner_is_waiting() || now - start > LONGEST_VISIT {
            return last_moved.is_some();
        }
    }
}
