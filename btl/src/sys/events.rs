//! Small wrappers over the kernel's ways to wait and wake.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::Result;
use crate::base::error::Doing;

/// Sleeps until `fd` is readable, a signal arrives or `timeout` has passed.
pub(crate) fn wait_readable(fd: impl AsFd, timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    _ = poll(&mut [PollFd::new(&fd, PollFlags::IN)], timeout.as_ref());
}

/// A file descriptor that is readable from when it is rung until it is cleared.
#[derive(Debug)]
pub(crate) struct Doorbell(OwnedFd);

impl Doorbell {
    pub(crate) fn new() -> Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map(Self)
            .doing("make a doorbell")
    }

    #[cold]
    pub(crate) fn ring(&self) {
        _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub(crate) fn clear(&self) {
        _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A set of file descriptors, which is itself readable when one of them is.
#[derive(Debug)]
pub(crate) struct Poller(OwnedFd);

impl Poller {
    pub(crate) fn new() -> Result<Self> {
        epoll::create(CreateFlags::CLOEXEC).map(Self).doing("make an epoll set")
    }

    pub(crate) fn add(&self, fd: impl AsFd, token: u64) -> Result<()> {
        epoll::add(&self.0, fd, EventData::new_u64(token), EventFlags::IN).doing("watch a file")
    }

    /// Has a member reported only the next time that it is readable.
    pub(crate) fn report_once(&self, fd: impl AsFd, token: u64) {
        let flags = EventFlags::IN | EventFlags::ONESHOT;
        _ = epoll::modify(&self.0, fd, EventData::new_u64(token), flags);
    }

    /// Closing is not enough, since a forked child may hold the file open.
    pub(crate) fn remove(&self, fd: impl AsFd) {
        _ = epoll::delete(&self.0, fd);
    }

    /// The tokens of some of the members that are readable now.
    pub(crate) fn ready(&self) -> impl Iterator<Item = u64> + use<> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 64];
        // rustix's wrapper leaves an argument unset, which valgrind reports.
        // SAFETY: there is room for that many.
        let ready = unsafe { libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), 64, 0) };
        events.into_iter().take(ready.try_into().unwrap_or(0)).map(|event| event.u64)
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
