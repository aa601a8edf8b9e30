//! The queue for errors that belong to no operation. Without one, efa aborts the process.

use std::ptr;
use std::sync::Arc;

use crate::object::{Object, call};
use crate::{Code, Domain, Result, sys};

#[derive(Debug)]
pub(crate) struct EventQueue(pub Arc<Object<sys::fid_eq>>);

impl EventQueue {
    pub fn open(domain: &Domain) -> Result<Self> {
        let mut attr = sys::fi_eq_attr { wait_obj: sys::FI_WAIT_NONE, ..Default::default() };
        let fabric = domain.fabric.raw();
        // SAFETY: the fabric is open, and is kept as the parent.
        let object = unsafe {
            Object::open("fi_eq_open", vec![domain.fabric.clone()], |out| {
                call!((*fabric).ops, eq_open(fabric, &mut attr, out, ptr::null_mut()))
            })
        }?;
        Ok(Self(Arc::new(object)))
    }

    pub fn take_error(&self) -> Option<Code> {
        let (raw, mut entry) = (self.0.raw(), sys::fi_eq_err_entry::default());
        // SAFETY: the queue is open. The entry is zeroed, so nothing is written through `err_data`.
        let status = unsafe { call!((*raw).ops, readerr(raw, &mut entry, 0)) };
        (status > 0).then(|| Code::new(entry.err))
    }
}
