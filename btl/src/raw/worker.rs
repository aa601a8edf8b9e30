//! A device as the process holds it: there for peers and the service thread, with an owner or not.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::state::State;
use crate::messaging::{Messenger, Watch};
use crate::sys::Poller;
use crate::sys::handover::{Entered, Handover, Visit};
use crate::transport::fabric::{Handshake, NextPoll};
use crate::transport::shm::WakeSocket;

/// How long a visitor waits for more work, since requests tend to come in runs.
const LINGER: Duration = Duration::from_micros(50);

/// How long one visit may keep the service thread from the other devices.
const LONGEST_VISIT: Duration = Duration::from_millis(5);

pub(super) struct Worker {
    state: Handover<State>,
    pub(super) watch: Arc<Watch>,
    pub(super) owned: AtomicBool,
    pub(super) wake_socket: Arc<WakeSocket>,
    /// That socket, and whatever else should wake the owner.
    pub(super) wakers: Poller,
}

/// Why the service thread has come.
pub(super) enum Task {
    /// A peer on the network wants to connect, or has answered.
    AcceptRemote(Handshake),
    /// A local peer has answered or gone, or wants something back.
    ReviewLinks,
    /// A local peer has waited long for the owner.
    Reminder,
    /// The owner has left work undone, or a transport that needs polling has some.
    Progress,
}

impl Worker {
    pub(super) fn new(state: State, wake_socket: Arc<WakeSocket>, wakers: Poller) -> Self {
        let (watch, owned) = (state.messenger.watch.clone(), AtomicBool::new(false));
        Self { state: Handover::new(state), watch, owned, wake_socket, wakers }
    }

    /// The owner's way in.
    ///
    /// # Safety
    /// As for [`Handover::enter`].
    #[inline(always)]
    pub(super) unsafe fn enter(&self) -> Entered<'_, State> {
        // SAFETY: the caller's promise.
        unsafe { self.state.enter() }
    }

    /// Any other thread's.
    pub(super) fn visit(&self) -> Visit<'_, State> {
        let mut state = self.state.visit();
        state.end_any_burst();
        state
    }

    /// Takes the device over from its owner. `before_leaving` sees it as it is left. True if
    /// traffic moved and the owner is still away.
    pub(super) fn run(&self, task: Task, before_leaving: impl FnOnce(&State)) -> bool {
        let mut state = self.visit();
        state.is_calm = false;
        let Messenger { transports, peers, activity, .. } = &mut state.messenger;
        let wakes_owner = !matches!(task, Task::Progress) || activity.refused;
        let is_reminded = matches!(task, Task::Reminder);
        match task {
            Task::AcceptRemote(handshake) => transports.accept_remote(handshake, peers),
            Task::ReviewLinks => transports.shm.review_links(),
            Task::Reminder | Task::Progress => {}
        }
        let moved = work(&mut state, is_reminded);
        let is_unfinished = state.has_unfinished_business();
        let Messenger { transports, activity, .. } = &mut state.messenger;
        let next_poll = transports.prepare_wait();
        let has_message = transports.have_buffered() || transports.shm.has_message();
        if wakes_owner || moved || activity.has_news || has_message {
            // An owner who is about to sleep has tried too early, and is woken by the next visit.
            activity.refused &= !transports.shm.wake_owner();
        }
        self.watch.visited(
            is_unfinished
                || next_poll != NextPoll::OnEvent
                || transports.have_buffered()
                || transports.readiness().any(|readiness| readiness.is_none()),
        );
        before_leaving(&state);
        (moved || next_poll == NextPoll::Now) && !state.owner_is_waiting()
    }
}

/// Does the owner's work for as long as there is some and the owner does not want to.
fn work(state: &mut Visit<'_, State>, is_reminded: bool) -> bool {
    let start = Instant::now();
    let mut last_moved = None;
    loop {
        state.messenger.activity.moved = false;
        state.progress();
        let Messenger { transports, peers, .. } = &state.messenger;
        if is_reminded
            || transports.go_beyond_memory()
            || peers.await_answers()
            || state.awaits_messages()
        {
            state.set_messages_aside();
        }
        let now = Instant::now();
        if state.messenger.activity.moved {
            last_moved = Some(now);
        }
        let hopeful = last_moved.is_some_and(|last| now - last < LINGER);
        if !hopeful || state.owner_is_waiting() || now - start > LONGEST_VISIT {
            return last_moved.is_some();
        }
    }
}
