//! The file descriptor on which a completion queue's owner sleeps.

use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;

use crate::error::outcome;
use crate::object::{Object, call};
use crate::{Code, Domain, Result, sys};

/// Lives in a queue's handle, which keeps the descriptor open.
#[derive(Debug)]
pub(crate) struct Wait {
    fd: RawFd,
    set: Option<Arc<Object<sys::fid_wait>>>,
}

impl Wait {
    /// For a queue opened with `FI_WAIT_FD`.
    pub fn on_queue(queue: &Object<sys::fid_cq>) -> Option<Self> {
        Some(Self { fd: descriptor(queue)?, set: None })
    }

    /// For `net`, whose `fi_trywait` does nothing: it misses unread entries, and leaves the
    /// descriptor readable for ever after the first. `fi_wait` for 0 ms does both jobs.
    pub fn through_set(set: Arc<Object<sys::fid_wait>>) -> Option<Self> {
        Some(Self { fd: descriptor(&set)?, set: Some(set) })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the provider keeps it open as long as the queue, whose handle holds `self`.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }

    /// Clears the descriptor, and says whether it is safe to sleep on it.
    ///
    /// # Safety
    /// `queue` must be the one that this was made for, and belong to `domain`.
    pub unsafe fn arm(&self, domain: &Domain, queue: &Object<sys::fid_cq>) -> Result<bool> {
        if let Some(set) = &self.set {
            // SAFETY: the set is open.
            return match outcome(unsafe { call!((*set.raw()).ops, wait(set.raw(), 0)) }) {
                Ok(_) => Ok(false),
                Err(Code::TIMED_OUT) => Ok(true),
                Err(code) => Err(code.during("fi_wait")),
            };
        }
        let (fabric, mut queue) = (domain.fabric.raw(), queue.fid());
        // SAFETY: both are open, and the queue belongs to the fabric and has a wait object.
        match outcome(unsafe { call!((*fabric).ops, trywait(fabric, &mut queue, 1)) }) {
            Ok(_) => Ok(true),
            Err(Code::AGAIN) => Ok(false),
            Err(code) => Err(code.during("fi_trywait")),
        }
    }
}

pub(crate) fn open_wait_set(domain: &Domain) -> Result<Object<sys::fid_wait>> {
    let mut attr = sys::fi_wait_attr { wait_obj: sys::FI_WAIT_FD, flags: 0 };
    let fabric = domain.fabric.raw();
    // SAFETY: the fabric is open, and is kept as the parent.
    unsafe {
        Object::open("fi_wait_open", vec![domain.fabric.clone()], |out| {
            call!((*fabric).ops, wait_open(fabric, &mut attr, out))
        })
    }
}

fn descriptor<T>(object: &Object<T>) -> Option<RawFd> {
    let (fid, mut fd) = (object.fid(), -1);
    // SAFETY: both callers' objects were opened with `FI_WAIT_FD`, whose wait object is an `int`.
    let status =
        unsafe { call!((*fid).ops, control(fid, sys::FI_GETWAIT as _, (&raw mut fd).cast())) };
    (status == 0 && fd >= 0).then_some(fd)
}
