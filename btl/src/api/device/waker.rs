//! Waking a device's thread, and letting an event loop sleep.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task;

use super::Device;
use crate::transport::shm::WakeSocket;

/// Lets any thread interrupt a device's wait for a message. Get one from [`Device::waker`].
///
/// It converts into a [`std::task::Waker`].
#[derive(Clone, Debug)]
pub struct Waker(Arc<Alarm>);

#[derive(Debug)]
struct Alarm {
    raised: AtomicBool,
    socket: Arc<WakeSocket>,
}

impl Waker {
    pub(super) fn new(socket: Arc<WakeSocket>) -> Self {
        Self(Arc::new(Alarm { raised: AtomicBool::new(false), socket }))
    }

    /// Makes the device's file descriptor readable. The receive that is waiting, or else the next
    /// that has to, fails with [`Error::Woken`](crate::Error::Woken), unless [`Device::arm`] notices first.
    pub fn wake(&self) {
        task::Wake::wake_by_ref(&self.0);
    }

    /// Whether anyone but the device has one.
    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(super) fn take(&self) -> bool {
        // Acquire: pairs with the store in `wake_by_ref`.
        self.0.raised.load(Ordering::Relaxed) && self.0.raised.swap(false, Ordering::Acquire)
    }
}

impl task::Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // Release: pairs with the swap in `Waker::take`, so the woken thread sees why.
        self.raised.store(true, Ordering::Release);
        self.socket.ring();
    }
}

impl From<Waker> for task::Waker {
    fn from(waker: Waker) -> Self {
        waker.0.into()
    }
}

impl Device {
    /// A way for other threads to wake this device's.
    pub fn waker(&self) -> Waker {
        self.state.waker.clone()
    }

    /// Prepares for an event loop to wait on the device's file descriptor. Call it before each wait.
    ///
    /// If it returns true, the descriptor will be readable once a `try_` call is worth repeating.
    /// If false, that is so already: a message awaits, an operation has ended, or a [`Waker`] has
    /// been used. A loop that then tries something else in vain, and no receive, is let sleep: a
    /// message that it leaves unread counts again only after its next receive.
    ///
    /// Neither this nor the descriptor lets MPI make progress: an event loop tests MPI's requests
    /// itself.
    pub fn arm(&mut self) -> bool {
        let state = &mut **self.state;
        state.release_message();
        if state.unread == Unread::Unreported && state.raw.state().has_arrival() {
            state.unread = Unread::Reported;
        }
        // Arming clears the socket, so the waker is looked at after it.
        state.raw.arm_for(state.unread != Unread::Ignored) && !state.waker.take()
    }
}

/// What an event loop has made of the messages that wait, since it last tried to receive.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Unread {
    #[default]
    Unreported,
    /// [`Device::arm`] has refused on their account.
    Reported,
    /// The loop has gone on to wait for something else.
    Ignored,
}

impl Unread {
    /// A `try_` call other than a receive must be repeated.
    pub(super) fn note_refusal(&mut self) {
        if *self == Self::Reported {
            *self = Self::Ignored;
        }
    }
}
