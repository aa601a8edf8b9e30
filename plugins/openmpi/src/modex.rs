//! Open MPI's own modex. Going through it works whichever PMIx it was built with, and across jobs.

use std::ffi::{CStr, c_int};
use std::{ptr, slice};

use bytelane::modex::{Error, Modex, ProcessName, Result};

use crate::opal::*;

/// The same in every version, so that a mismatch is reported and not taken for absence.
const KEY: &CStr = c"btl.bytelane";

/// `OPAL_VPID_WILDCARD`.
pub(crate) const WHOLE_JOB: u32 = u32::MAX - 1;

/// Open MPI commits and fences between starting its components and adding processes.
pub(crate) struct OpenMpiModex;

pub(crate) fn process_name(name: opal_process_name_t) -> ProcessName {
    ProcessName { job: name.jobid.into(), rank: name.vpid }
}

impl Modex for OpenMpiModex {
    fn name(&self) -> ProcessName {
        // SAFETY: the local process's record lives as long as Open MPI does.
        process_name(unsafe { (*opal_proc_local_get()).proc_name })
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        let mut value = byte_object(KEY, bytes);
        // SAFETY: `put` only copies the value, and the table is filled before components start.
        check_put(unsafe { opal_pmix.put.map(|put| put(OPAL_PMIX_GLOBAL, &mut value)) })
    }

    fn get(&mut self, name: ProcessName) -> Result<Vec<u8>> {
        // SAFETY: it is a value of Open MPI's making.
        fetch(name, KEY, |value| unsafe { bytes_of(value) }).ok_or(Error::NotPublished(name))
    }
}

/// A value that borrows `key` and `bytes`.
pub(crate) fn byte_object(key: &CStr, bytes: &[u8]) -> opal_value_t {
    let mut value =
        opal_value_t { key: key.as_ptr().cast_mut(), type_: BYTE_OBJECT, ..Default::default() };
    value.data.bo =
        opal_byte_object_t { size: bytes.len() as i32, bytes: bytes.as_ptr().cast_mut() };
    value
}

/// # Safety
/// The value's data must be what its type tag says.
pub(crate) unsafe fn bytes_of(value: &opal_value_t) -> Option<Vec<u8>> {
    // SAFETY: the caller's promise.
    unsafe {
        let object = value.data.bo;
        (value.type_ == BYTE_OBJECT && object.size > 0)
            .then(|| slice::from_raw_parts(object.bytes, object.size as usize).to_vec())
    }
}

/// `status` is none if the launcher lacks the call.
pub(crate) fn check_put(status: Option<c_int>) -> Result<()> {
    match status {
        Some(OPAL_SUCCESS) => Ok(()),
        Some(code) => {
            Err(Error::Launcher(format!("Open MPI's modex refused a put, with code {code}")))
        }
        None => Err(Error::Launcher("this process has no modex".into())),
    }
}

/// How many ranks this process's own job has.
pub(crate) fn job_size() -> u32 {
    let job = ProcessName { rank: WHOLE_JOB, ..OpenMpiModex.name() };
    // SAFETY: Open MPI gives this key as a 32-bit number.
    fetch(job, c"pmix.job.size", |value| Some(unsafe { value.data.uint32 })).unwrap_or(1)
}

fn fetch<T>(
    name: ProcessName,
    key: &CStr,
    read: impl FnOnce(&opal_value_t) -> Option<T>,
) -> Option<T> {
    // SAFETY: null is allowed.
    unsafe { fetch_with(ptr::null_mut(), name, key, read) }
}

/// # Safety
/// `hints` is null, or a list of values.
pub(crate) unsafe fn fetch_with<T>(
    hints: *mut opal_list_t,
    name: ProcessName,
    key: &CStr,
    read: impl FnOnce(&opal_value_t) -> Option<T>,
) -> Option<T> {
    let process = opal_process_name_t { jobid: name.job as u32, vpid: name.rank };
    let mut value: *mut opal_value_t = ptr::null_mut();
    // SAFETY: on success `value` is a new object, which is ours to release.
    unsafe {
        let status = opal_pmix.get?(&process, key.as_ptr(), hints, &mut value);
        let found = read(value.as_ref().filter(|_| status == OPAL_SUCCESS)?);
        destroy(value.cast());
        found
    }
}

/// What `OBJ_RELEASE` does with a last reference.
///
/// # Safety
/// `object` must come from `OBJ_NEW`, and have no other owner.
unsafe fn destroy(object: *mut opal_object_t) {
    // SAFETY: a class's destructors are in a null-terminated array.
    unsafe {
        let mut destructor = (*(*object).obj_class).cls_destruct_array;
        while let Some(destruct) = *destructor {
            destruct(object);
            destructor = destructor.add(1);
        }
        libc::free(object.cast());
    }
}
