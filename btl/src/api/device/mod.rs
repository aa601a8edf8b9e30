//! The safe API's device: the engine's, with owned memory, any size, and calls that wait.

mod batch;
mod collective;
mod endpoint;
mod foreign_progress;
mod gpu;
mod leaving;
#[cfg(test)]
mod malformed;
mod message;
mod pool;
mod receive;
mod rma;
mod scope;
mod send;
mod sleep_backoff;
mod state;
mod tag;
mod ticket;
mod wait;
mod waker;

use std::fmt;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::collective::TYPE_NAMES;
pub use self::endpoint::Endpoint;
pub(crate) use self::foreign_progress::ForeignProgress;
pub use self::message::{Envelope, Message};
pub(crate) use self::pool::DevicePool;
pub(crate) use self::rma::Access;
pub use self::scope::Scope;
pub(crate) use self::state::State;
pub use self::tag::Tag;
pub use self::ticket::{Failed, Outcome, Ticket};
pub(crate) use self::wait::{POLLS_PER_LOOK, Wait};
pub use self::waker::Waker;
use crate::{Buffer, Result, raw};

/// One thread's way into the job. It can move between threads, and `&mut` is its only lock.
///
/// # Order and tags
/// Messages from one device to another arrive in the order in which they were sent, whatever their
/// sizes and [`Tag`]s. Nothing is matched: a receive gives the next message, with its sender and
/// tag. Puts, gets and atomics are ordered with nothing until they have finished, and need no call
/// from their target.
///
/// # Back-pressure
/// A message up to the `eager_limit` setting is copied into the receiver's queue, and its send is
/// over. A longer one stays where it is until the receiver fetches it. When there is no room, `try_`
/// and `post_` calls fail with [`Error::Full`](crate::Error::Full) and lose nothing; the others wait.
///
/// A device that waits for anything but a message sets incoming ones aside, up to the `set_aside`
/// setting. Within that, ranks that all send before they receive do not deadlock. Past it, ranks that
/// can only wait for each other get [`Error::Deadlock`](crate::Error::Deadlock).
///
/// # Waiting
/// A blocked call polls for the time of the `spin` setting, and then sleeps until a peer wakes it.
/// After a run of very short sleeps it stays awake for 20 ms, to fall into step with its peer.
/// [`set_timeout`](Self::set_timeout) limits the wait. For an event loop, see [`arm`](Self::arm).
///
/// If a peer that this device has exchanged anything with dies, its operations fail. A receive
/// reports it after the peer's last message, and also for each long one that died with it.
pub struct Device {
    /// Goes back to the pool when the device is dropped.
    state: ManuallyDrop<Box<State>>,
    device_pool: Arc<DevicePool>,
}

impl Device {
    #[inline(always)]
    pub(crate) fn state(&mut self) -> &mut State {
        &mut self.state
    }

    /// Where peers send to reach this device.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint::of(self.state.raw.name())
    }

    /// The pid and this device's index, in one number, for logs. Pids repeat across nodes and
    /// namespaces, so only the [`endpoint`](Self::endpoint) is unique in a job.
    pub fn id(&self) -> u32 {
        self.state.raw.id()
    }

    /// Makes blocking calls fail with [`Error::Timeout`](crate::Error::Timeout) after this long.
    /// A freshly taken device waits for ever.
    ///
    /// A copy to or from a borrowed slice cannot be called back, so once begun it ends only by
    /// finishing or by the peer's death. A long message that is sent from a slice is the exception:
    /// it goes on from a copy, and may still arrive after the error. Until it does, it counts
    /// towards the `descriptors` setting.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.state.timeout = timeout;
    }

    /// A [`Buffer`] of `len` zeros.
    pub fn buffer(&mut self, len: usize) -> Result<Buffer> {
        let mut buffer = self.state.pool.take(len)?;
        buffer.fill(0);
        Ok(buffer)
    }

    /// What this device has done so far.
    pub fn counters(&mut self) -> raw::Counters {
        self.state.raw.counters()
    }

    /// Flushes, and gives the device back to the job.
    pub fn close(mut self) -> Result<()> {
        self.flush()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if !self.state.roster.engine.is_in_this_process() {
            return;
        }
        // SAFETY: nothing uses the field after this.
        let mut state = unsafe { ManuallyDrop::take(&mut self.state) };
        state.release_message();
        state.timeout = None;
        self.device_pool.park(state);
    }
}

/// Readable when there is something to do: see [`Device::arm`]. The descriptor stays the same, and
/// open, for as long as the device does.
impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.state.raw.as_fd()
    }
}

impl AsRawFd for Device {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.endpoint()).finish()
    }
}
