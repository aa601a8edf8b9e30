//! Posts messages, writes and reads.

use std::ffi::c_void;
use std::pin::Pin;
use std::ptr;

use crate::error::outcome;
use crate::object::call;
use crate::{Code, Context, Endpoint, Error, Peer, Result, sys};

/// `FI_ADDR_UNSPEC`, which bindgen cannot evaluate.
const ANY_PEER: sys::fi_addr_t = sys::fi_addr_t::MAX;

/// Whether the provider took an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Posted {
    /// It is under way.
    Accepted,
    /// Nothing was queued: read the completion queue, then try again. This is usual at first, while
    /// a connection is made. It lasts while there is no route, and for ever if the peer is dead.
    Again,
}

/// Local memory for one operation. [`Region::buffer`](crate::Region::buffer) gives registered ones.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub(crate) start: *mut c_void,
    pub(crate) len: usize,
    pub(crate) descriptor: Option<*mut c_void>,
}

impl Buffer {
    /// Memory outside any region, which is refused where the provider
    /// [needs local registration](crate::Limits::needs_local_registration).
    pub fn unregistered(memory: *mut [u8]) -> Self {
        Self { start: memory.cast(), len: memory.len(), descriptor: None }
    }
}

/// A place in a peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The endpoint that the region was registered with.
    pub peer: Peer,
    /// The region's [`key`](crate::Region::key).
    pub key: u64,
    /// The region's [`base`](crate::Region::base), plus an offset.
    pub address: u64,
}

impl Endpoint {
    /// Sends a short message, which is copied at once and yields no completion.
    ///
    /// # Safety
    /// `peer` must come from this endpoint's address vector.
    pub unsafe fn inject(&self, peer: Peer, message: &[u8]) -> Result<Posted> {
        within(message.len(), self.limits().max_inject)?;
        let (raw, start) = (self.object.raw(), message.as_ptr().cast());
        // SAFETY: the caller vouches for the peer, and the bytes are not kept.
        posted("fi_inject", unsafe { call!((*raw).msg, inject(raw, start, message.len(), peer.0)) })
    }

    /// Sends a message. Its completion frees the buffer, and does not prove arrival.
    ///
    /// # Safety
    /// See [Posting](Self#posting).
    pub unsafe fn send(&self, peer: Peer, from: Buffer, context: Pin<&Context>) -> Result<Posted> {
        let (raw, descriptor) = (self.object.raw(), self.admit(from)?);
        // SAFETY: the caller upholds the rules of posting.
        posted("fi_send", unsafe {
            call!((*raw).msg, send(raw, from.start, from.len, descriptor, peer.0, context.raw()))
        })
    }

    /// Posts a buffer for one message from any peer. Keep some posted: on `net`, a message without
    /// a buffer holds up all that follows it, RMA included.
    ///
    /// # Safety
    /// See [Posting](Self#posting).
    pub unsafe fn receive(&self, into: Buffer, context: Pin<&Context>) -> Result<Posted> {
        let (raw, descriptor) = (self.object.raw(), self.admit(into)?);
        // SAFETY: the caller upholds the rules of posting.
        posted("fi_recv", unsafe {
            call!((*raw).msg, recv(raw, into.start, into.len, descriptor, ANY_PEER, context.raw()))
        })
    }

    /// Writes to a peer's region, asking to complete only once the bytes are visible there.
    ///
    /// # Safety
    /// See [Posting](Self#posting). Not every provider checks keys and bounds, so the whole target
    /// must lie in a live region.
    pub unsafe fn write(&self, to: Remote, from: Buffer, context: Pin<&Context>) -> Result<Posted> {
        let (raw, mut descriptor) = (self.object.raw(), self.admit(from)?);
        let source = sys::iovec { iov_base: from.start, iov_len: from.len };
        let target = sys::fi_rma_iov { addr: to.address, len: from.len, key: to.key };
        let message = sys::fi_msg_rma {
            msg_iov: &source,
            desc: &mut descriptor,
            iov_count: 1,
            addr: to.peer.0,
            rma_iov: &target,
            rma_iov_count: 1,
            context: context.raw(),
            data: 0,
        };
        let flags = sys::FI_COMPLETION | sys::FI_DELIVERY_COMPLETE;
        // SAFETY: the caller upholds the rules of posting. No provider keeps a vector of one buffer.
        posted("fi_writemsg", unsafe { call!((*raw).rma, writemsg(raw, &message, flags)) })
    }

    /// Fills a buffer from a peer's region.
    ///
    /// # Safety
    /// As for [`write`](Self::write).
    pub unsafe fn read(
        &self,
        from: Remote,
        into: Buffer,
        context: Pin<&Context>,
    ) -> Result<Posted> {
        let (raw, descriptor) = (self.object.raw(), self.admit(into)?);
        let Remote { peer, key, address } = from;
        // SAFETY: the caller upholds the rules of posting.
        posted("fi_read", unsafe {
            call!(
                (*raw).rma,
                read(raw, into.start, into.len, descriptor, peer.0, address, key, context.raw())
            )
        })
    }

    /// Asks to end a posted receive early. It still ends through the queue: as a failure with
    /// [`Code::CANCELED`], or as usual if a message got there first.
    ///
    /// # Safety
    /// `context` must be that of a receive on this endpoint which has not ended.
    pub unsafe fn cancel(&self, context: Pin<&Context>) -> Result<()> {
        // SAFETY: the endpoint is open, and the caller vouches for the context.
        let status =
            unsafe { call!((*self.object.raw()).ops, cancel(self.object.fid(), context.raw())) };
        match outcome(status) {
            Ok(_) | Err(Code::NOT_FOUND) => Ok(()),
            Err(code) => Err(code.during("fi_cancel")),
        }
    }

    /// Checks what providers merely assert, and yields the buffer's descriptor.
    pub(crate) fn admit(&self, buffer: Buffer) -> Result<*mut c_void> {
        within(buffer.len, self.limits().max_transfer)?;
        match buffer.descriptor {
            Some(descriptor) => Ok(descriptor),
            None if self.limits().needs_local_registration => {
                Err(Error::Invalid("this provider takes only buffers from a registered region"))
            }
            None => Ok(ptr::null_mut()),
        }
    }
}

fn within(len: usize, limit: usize) -> Result<()> {
    if len > limit { Err(Error::TooLong { len, limit }) } else { Ok(()) }
}

pub(crate) fn posted(call: &'static str, status: isize) -> Result<Posted> {
    match outcome(status) {
        Ok(_) => Ok(Posted::Accepted),
        Err(code) if code == Code::AGAIN || code.is_no_route() => Ok(Posted::Again),
        Err(code) => Err(code.during(call)),
    }
}
