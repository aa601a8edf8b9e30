//! The launcher's name service, as a second modex. A process that joins the network late publishes
//! its new record here, since peers keep what they first read from the real modex.

use std::ffi::CString;
use std::ptr;
use std::time::{Duration, Instant};

use bytelane::modex::{Error, Modex, ProcessName, Result};

use crate::modex::{OpenMpiModex, byte_object, bytes_of, check_put};
use crate::opal::*;

/// Both sides add each other in the same collective call, so only a dead peer takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct NameService;

fn key(name: ProcessName) -> CString {
    CString::new(format!("btl.bytelane.{}.{}", name.job, name.rank)).expect("it has no NUL")
}

impl Modex for NameService {
    fn name(&self) -> ProcessName {
        OpenMpiModex.name()
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        let key = key(self.name());
        let mut value = byte_object(&key, bytes);
        // SAFETY: a value is a list item, and `publish` only copies it.
        check_put(unsafe {
            in_list((&raw mut value).cast(), |list| Some(opal_pmix.publish?(list)))
        })
    }

    fn get(&mut self, name: ProcessName) -> Result<Vec<u8>> {
        let (key, start) = (key(name), Instant::now());
        while start.elapsed() < PATIENCE {
            let mut found = opal_pmix_pdata_t::default();
            found.value.key = key.as_ptr().cast_mut();
            // SAFETY: it is a list item. On success its value's bytes come from `malloc`.
            unsafe {
                let look_up = |list| Some(opal_pmix.lookup?(list, ptr::null_mut()));
                if in_list((&raw mut found).cast(), look_up) == Some(OPAL_SUCCESS)
                    && let Some(bytes) = bytes_of(&found.value)
                {
                    libc::free(found.value.data.bo.bytes.cast());
                    return Ok(bytes);
                }
            }
            std::thread::sleep(start.elapsed() / 4);
        }
        Err(Error::Launcher(format!("{name} has not joined the network after {PATIENCE:?}")))
    }
}

/// Runs `call` on a list of just `item`.
///
/// # Safety
/// `item` must be valid, and `call` must only walk the list.
pub(crate) unsafe fn in_list<T>(
    item: *mut opal_list_item_t,
    call: impl FnOnce(*mut opal_list_t) -> T,
) -> T {
    let mut list = opal_list_t { opal_list_length: 1, ..Default::default() };
    let list = &raw mut list;
    // SAFETY: both outlast the call.
    unsafe {
        let end = &raw mut (*list).opal_list_sentinel;
        ((*end).opal_list_next, (*end).opal_list_prev) = (item, item);
        ((*item).opal_list_next, (*item).opal_list_prev) = (end, end);
    }
    call(list)
}
