//! A fabric and its domain.

use std::ptr;
use std::sync::Arc;

use crate::object::{Object, call};
use crate::{Offer, Result, sys};

/// Access to one interface, from which everything else is opened.
#[derive(Clone, Debug)]
pub struct Domain {
    pub(crate) object: Arc<Object<sys::fid_domain>>,
    pub(crate) fabric: Arc<Object<sys::fid_fabric>>,
    offer: Offer,
}

impl Domain {
    /// Opens the offer's fabric, and its domain in that.
    pub fn open(offer: &Offer) -> Result<Self> {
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
        Ok(Self { object, fabric, offer: offer.clone() })
    }

    /// The offer that it was opened from.
    pub fn offer(&self) -> &Offer {
        &self.offer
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
        Self { object, fabric, offer }
    }
}
