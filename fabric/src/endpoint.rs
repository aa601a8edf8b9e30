//! Opens and names an endpoint.

use std::ptr;
use std::sync::Arc;

use crate::address_vector::MAX_NAME;
use crate::error::check;
use crate::event_queue::EventQueue;
use crate::object::{Object, Parent, call};
use crate::{
    AddressVector, Code, CompletionQueue, Domain, Error, Limits, Offer, Result, Waiting,
    gpu_memory, provider, sys,
};

/// A reliable-datagram endpoint.
///
/// # Posting
/// Every method that posts an operation requires that:
/// - its [`Peer`](crate::Peer) came from this endpoint's address vector;
/// - its [`Context`](crate::Context) and [`Buffer`](crate::Buffer) stay valid and in place until
///   the operation *ends*, and so does the buffer's region, which was registered with this endpoint;
/// - until then the context serves no other operation and no `&mut` covers it, nothing writes the
///   buffer, and nothing reads a buffer that the operation fills.
///
/// An operation ends when its completion or failure has been read, or when the endpoint closes, which
/// reports nothing. It never starts if the method returns anything but
/// [`Posted::Accepted`](crate::Posted::Accepted).
///
/// The endpoint closes when it is dropped, unless the provider binds regions to endpoints: then it
/// closes once its regions have been dropped too, so their operations must end first; see
/// [`cancel`](Self::cancel).
#[derive(Debug)]
pub struct Endpoint {
    pub(crate) object: Arc<Object<sys::fid_ep>>,
    pub(crate) domain: Domain,
    pub(crate) orders_writes: bool,
    pub(crate) events: Option<EventQueue>,
}

impl Endpoint {
    /// Opens an endpoint at the domain's address, which reports to `queue` in both directions.
    pub fn open(domain: &Domain, peers: &AddressVector, queue: &CompletionQueue) -> Result<Self> {
        if !domain.is(&peers.domain) || !domain.is(&queue.domain) {
            return Err(Error::Invalid("the address vector or queue belongs to another domain"));
        }
        let provider = domain.offer().provider();
        let events = provider::needs_event_queue(provider).then(|| EventQueue::open(domain));
        let events = events.transpose()?;
        let mut parents: Vec<Parent> =
            vec![queue.object.clone(), peers.object.clone(), domain.object.clone()];
        parents.extend(events.as_ref().map(|events| events.0.clone() as Parent));
        let (raw, info) = (domain.object.raw(), domain.offer().info.raw());
        // SAFETY: the domain was opened from this entry, and all that is bound is kept as a parent.
        let object = unsafe {
            let object = Object::open("fi_endpoint", parents, |out| {
                call!((*raw).ops, endpoint(raw, info, out, ptr::null_mut()))
            })?;
            object.bind("fi_ep_bind", &peers.object, 0)?;
            object.bind("fi_ep_bind", &queue.object, sys::FI_TRANSMIT | sys::FI_RECV)?;
            events.iter().try_for_each(|events| object.bind("fi_ep_bind", &events.0, 0))?;
            object
        };
        if domain.offer().may_copy_gpu_memory() {
            gpu_memory::forbid_cuda_calls(provider, &object)?;
        }
        let orders_writes = domain.offer().demands.negotiate(provider, &object)?;
        object.enable("fi_enable")?;
        Ok(Self { object: Arc::new(object), domain: domain.clone(), orders_writes, events })
    }

    /// Whether one can be opened.
    pub(crate) fn try_out(offer: &Offer) -> Result<()> {
        let domain = Domain::open(offer)?;
        let queue = CompletionQueue::open(&domain, 1, Waiting::Poll)?;
        Self::open(&domain, &AddressVector::open(&domain)?, &queue).map(drop)
    }

    /// What peers pass to [`AddressVector::insert`] to reach it.
    pub fn name(&self) -> Result<Vec<u8>> {
        let (mut name, mut len) = (vec![0_u8; MAX_NAME], MAX_NAME);
        // SAFETY: the endpoint is open, and the buffer has that length.
        let status = unsafe {
            let table = (*self.object.raw()).cm;
            call!(table, getname(self.object.fid(), name.as_mut_ptr().cast(), &mut len))
        };
        check("fi_getname", status)?;
        name.truncate(len);
        Ok(name)
    }

    /// Whether each aligned 128 bytes of its writes land in order, as its
    /// [`Demands`](crate::platform::Demands) may have asked.
    pub fn orders_writes(&self) -> bool {
        self.orders_writes
    }

    /// Takes an error that belongs to no operation. They pile up until they are taken.
    pub fn take_error(&self) -> Option<Code> {
        self.events.as_ref()?.take_error()
    }

    /// The domain that it was opened in.
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// The limits of its domain's offer.
    pub fn limits(&self) -> &Limits {
        self.domain.offer().limits()
    }
}
