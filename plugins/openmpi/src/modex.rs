//! Open MPI's own modex. Going through it works whichever PMIx it was built with, and across jobs.

use std::ffi::CStr;
use std::{ptr, slice};

use bytelane::modex::{Error, Modex, ProcessName, Result};

use crate::opal::*;

/// The same in every version, so that a mismatch is reported and not taken for absence.
const KEY: &CStr = c"btl.bytelane";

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
        let mut value =
            opal_value_t { key: KEY.as_ptr().cast_mut(), type_: BYTE_OBJECT, ..Default::default() };
        value.data.bo =
            opal_byte_object_t { size: bytes.len() as i32, bytes: bytes.as_ptr().cast_mut() };
        // SAFETY: `put` only copies the value, and the table is filled before components start.
        match unsafe { opal_pmix.put.map(|put| put(OPAL_PMIX_GLOBAL, &mut value)) } {
            Some(OPAL_SUCCESS) => Ok(()),
            Some(code) => {
                Err(Error::Launcher(format!("Open MPI's modex refused a put, with code {code}")))
            }
            None => Err(Error::Launcher("this process has no modex".into())),
        }
    }

    fn get(&mut self, name: ProcessName) -> Result<Vec<u8>> {
        let process = opal_process_name_t { jobid: name.job as u32, vpid: name.rank };
        let mut value: *mut opal_value_t = ptr::null_mut();
        // SAFETY: on success `value` is a new object, read here according to its type tag.
        unsafe {
            let status =
                opal_pmix.get.map(|get| get(&process, KEY.as_ptr(), ptr::null_mut(), &mut value));
            if status != Some(OPAL_SUCCESS) || value.is_null() {
                return Err(Error::NotPublished(name));
            }
            let object = (*value).data.bo;
            let bytes = ((*value).type_ == BYTE_OBJECT && object.size > 0)
                .then(|| slice::from_raw_parts(object.bytes, object.size as usize).to_vec());
            destroy(value.cast());
            bytes.ok_or(Error::NotPublished(name))
        }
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
