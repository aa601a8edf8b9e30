//! A fabric and its domain.

use std::ptr;
use std::sync::Arc;

use crate::monitor::Monitor;
use crate::object::{Object, call};
use crate::provider::{self, Cache};
use crate::{Offer, Result, sys};

/// Access to one interface, from which everything else is opened.
#[derive(Clone, Debug)]
pub struct Domain {
    pub(crate) object: Arc<Object<sys::fid_domain>>,
    pub(crate) fabric: Arc<Object<sys::fid_fabric>>,
    /// Present if the provider needs one, and libfabric has taken it.
    pub(crate) monitor: Option<Monitor>,
    offer: Offer,
}

impl Domain {
    /// Opens the offer's fabric, and its domain in that.
    pub fn open(offer: &Offer) -> Result<Self> {
        let is_monitored = provider::cache(offer.provider()) == Cache::Monitored;
        let monitor = is_monitored.then(|| Monitor::import(offer.info.library)).flatten();
        let info = offer.info.raw();
        // SAFETY: the entry came from this library, and is kept as the fabric's parent.
        let fabric = Arc::new(unsafe {
            Object::open("fi_fabric", vec![offer.info.clone()], |out| {
                (offer.info.library.fabric)((*info).fabric_attr, out, ptr::null_mut()) as isize
            })
        }?);
        // SAFETY: the fabric is open, and is kept as the domain's parent.
        let object = Arc::new(unsafe {
            Object::open("fi_domain", vec![fabric.clone()], |out| {
                call!((*fabric.raw()).ops, domain(fabric.raw(), info, out, ptr::null_mut()))
            })
        }?);
        Ok(Self { object, fabric, monitor, offer: offer.clone() })
    }

    /// The offer that it was opened from.
    pub fn offer(&self) -> &Offer {
        &self.offer
    }

    /// Whether a registration of host memory may outlive its [`Region`](crate::Region), in a cache
    /// that another library of this process controls. Memory that is later mapped at the same address
    /// would be mistaken for it, so register only what outlives the domain.
    pub fn may_keep_registrations(&self) -> bool {
        provider::cache(self.offer.provider()) == Cache::Monitored && self.monitor.is_none()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.object, &other.object)
    }
}

#[cfg(test)]
impl Domain {
    pub(crate) fn from_parts(
        object: Arc<Object<sys::fid_domain>>,
        fabric: Arc<Object<sys::fid_fabric>>,
        offer: Offer,
    ) -> Self {
        Self { object, fabric, monitor: None, offer }
    }
}
