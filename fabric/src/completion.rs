//! The queue that reports finished operations.

use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use crate::error::outcome;
use crate::object::{Object, Parent, call};
use crate::wait::{Wait, open_wait_set};
use crate::{Code, Context, Domain, Result, provider, sys};

const BATCH: usize = 64;

/// How a queue's owner waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waiting {
    /// It only polls, which spares the provider the signalling.
    Poll,
    /// It sleeps on a file descriptor, if the provider has one.
    Sleep,
}

/// An operation that succeeded.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Completion(sys::fi_cq_msg_entry);

// SAFETY: the pointer only names an operation; it is never followed here.
unsafe impl Send for Completion {}

impl Completion {
    /// The context that it was posted with. Null reports a write that carried completion data, which
    /// any stranger can send.
    pub fn context(&self) -> *const Context {
        self.0.op_context.cast()
    }

    /// The length of the message, if it was a receive.
    pub fn received(&self) -> Option<usize> {
        (self.0.flags & sys::FI_RECV != 0).then_some(self.0.len)
    }
}

/// An operation that failed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The context that it was posted with; none for an inject, or if the provider cannot tell.
    pub context: Option<NonNull<Context>>,
    /// Why it failed.
    pub code: Code,
    /// The provider's own number for the cause.
    pub provider_code: i32,
}

/// What one read of a queue found.
#[derive(Debug)]
pub enum Polled<'a> {
    /// These operations succeeded; none if the queue was empty.
    Completed(&'a [Completion]),
    /// One operation failed. More entries may follow.
    Failed(Failure),
}

/// Later libraries write more fields than older headers declare.
#[derive(Default)]
#[repr(C)]
struct RoomyErrorEntry {
    entry: sys::fi_cq_err_entry,
    spare: [u64; 8],
}

/// Reports finished operations. Reading it is also what advances the endpoints bound to it.
#[derive(Debug)]
pub struct CompletionQueue {
    pub(crate) object: Arc<Object<sys::fid_cq>>,
    pub(crate) domain: Domain,
    wait: Option<Wait>,
    batch: Box<[Completion; BATCH]>,
}

impl CompletionQueue {
    /// Opens a queue for `capacity` unread entries; 0 leaves that to the provider.
    pub fn open(domain: &Domain, capacity: usize, waiting: Waiting) -> Result<Self> {
        let waitable = match waiting {
            Waiting::Sleep if provider::wakes_on_traffic(domain.offer().provider()) => {
                open_waitable(domain, capacity)
            }
            Waiting::Sleep | Waiting::Poll => None,
        };
        let (object, wait) = match waitable {
            Some((object, wait)) => (object, Some(wait)),
            None => (open_object(domain, capacity, sys::FI_WAIT_NONE, None)?, None),
        };
        let batch = Box::new([Completion(Default::default()); BATCH]);
        Ok(Self { object: Arc::new(object), domain: domain.clone(), wait, batch })
    }

    /// Advances transfers, and takes a batch of completions or one failure. Never blocks.
    pub fn read(&mut self) -> Result<Polled<'_>> {
        let raw = self.object.raw();
        // SAFETY: the queue is open, and the batch holds that many entries of its format.
        let status = unsafe { call!((*raw).ops, read(raw, self.batch.as_mut_ptr().cast(), BATCH)) };
        match outcome(status) {
            Ok(count) => Ok(Polled::Completed(&self.batch[..count])),
            Err(Code::AGAIN) => Ok(Polled::Completed(&[])),
            Err(Code::ERROR_AVAILABLE) => self.read_failure(),
            Err(code) => Err(code.during("fi_cq_read")),
        }
    }

    fn read_failure(&mut self) -> Result<Polled<'static>> {
        let (raw, mut roomy) = (self.object.raw(), RoomyErrorEntry::default());
        // SAFETY: the queue is open. The entry is zeroed, so nothing is written through `err_data`.
        let status = unsafe { call!((*raw).ops, readerr(raw, (&raw mut roomy).cast(), 0)) };
        match outcome(status) {
            Ok(0) | Err(Code::AGAIN) => Ok(Polled::Completed(&[])),
            Ok(_) => Ok(Polled::Failed(Failure {
                context: NonNull::new(roomy.entry.op_context.cast()),
                code: Code::new(roomy.entry.err),
                provider_code: roomy.entry.prov_errno,
            })),
            Err(code) => Err(code.during("fi_cq_readerr")),
        }
    }

    /// The descriptor to sleep on, where [`Waiting::Sleep`] was asked for and the provider has one.
    /// `efa`, `sockets`, `psm3` and `opx` have none.
    pub fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        self.wait.as_ref().map(Wait::fd)
    }

    /// Call before each sleep. True means that [`wait_fd`](Self::wait_fd) will become readable when
    /// there is work; false, that the queue must be read first or has no descriptor.
    pub fn try_wait(&mut self) -> Result<bool> {
        // SAFETY: the wait was made for this queue, of this domain.
        self.wait.as_ref().map_or(Ok(false), |wait| unsafe { wait.arm(&self.domain, &self.object) })
    }
}

/// Providers refuse with various codes. Any other trouble recurs when a plain queue is opened.
fn open_waitable(domain: &Domain, size: usize) -> Option<(Object<sys::fid_cq>, Wait)> {
    if domain.offer().provider() == "net" {
        let set = Arc::new(open_wait_set(domain).ok()?);
        let object = open_object(domain, size, sys::FI_WAIT_SET, Some(&set)).ok()?;
        return Some((object, Wait::through_set(set)?));
    }
    let object = open_object(domain, size, sys::FI_WAIT_FD, None).ok()?;
    let wait = Wait::on_queue(&object)?;
    Some((object, wait))
}

fn open_object(
    domain: &Domain,
    size: usize,
    wait_obj: sys::fi_wait_obj,
    set: Option<&Arc<Object<sys::fid_wait>>>,
) -> Result<Object<sys::fid_cq>> {
    let format = sys::FI_CQ_FORMAT_MSG;
    let mut attr = sys::fi_cq_attr { size, format, wait_obj, ..Default::default() };
    let mut parents: Vec<Parent> = vec![domain.object.clone()];
    if let Some(set) = set {
        attr.wait_set = set.raw();
        parents.insert(0, set.clone());
    }
    let raw = domain.object.raw();
    // SAFETY: the domain and the set are open, and are kept as parents.
    unsafe {
        Object::open("fi_cq_open", parents, |out| {
            call!((*raw).ops, cq_open(raw, &mut attr, out, ptr::null_mut()))
        })
    }
}
