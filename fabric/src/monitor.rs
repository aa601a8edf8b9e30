//! Tells a provider's registration cache which memory it may keep.
//!
//! Such a cache goes by address, and trusts a monitor to report memory that is unmapped. libfabric's
//! default monitor sees only calls through the C library. This one watches nothing: it lets the cache
//! keep what a [`Region`](crate::Region) covers, and evicts that when the region is dropped.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;

use antidote::Mutex;

use crate::library::Library;
use crate::object::{Object, call};
use crate::sys;

/// How many regions cover each range of whole pages, by its start and end.
static COVERED: Mutex<BTreeMap<(usize, usize), usize>> = Mutex::new(BTreeMap::new());

/// The process's monitor, which libfabric keeps for ever.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Monitor(*mut sys::fid_mem_monitor);

// SAFETY: nothing changes it once it is imported, and libfabric locks its caches.
unsafe impl Send for Monitor {}
// SAFETY: as above.
unsafe impl Sync for Monitor {}

impl Monitor {
    /// Makes it the monitor of all domains that are opened later. None if another library in this
    /// process has brought its own, or has a cache open already.
    pub fn import(library: &Library) -> Option<Self> {
        static IMPORTED: OnceLock<Option<Monitor>> = OnceLock::new();
        *IMPORTED.get_or_init(|| {
            let export_ops = Box::leak(Box::new(sys::fi_ops_mem_monitor {
                size: size_of::<sys::fi_ops_mem_monitor>(),
                start: Some(start),
                stop: Some(stop),
                subscribe: Some(subscribe),
                unsubscribe: Some(unsubscribe),
                valid: Some(valid),
            }));
            let fid = sys::fid { fclass: sys::FI_CLASS_MEM_MONITOR as _, ..Default::default() };
            let monitor = sys::fid_mem_monitor { fid, export_ops, import_ops: ptr::null_mut() };
            let monitor = Box::into_raw(Box::new(monitor));
            // SAFETY: the name is terminated, and the monitor is never freed.
            let status = unsafe {
                let (name, none) = (c"mr_cache".as_ptr(), ptr::null_mut());
                let open = |out| (library.open)(library.api, name, none, 0, 0, out, none) as isize;
                let caches = Object::<sys::fid>::open("fi_open", Vec::new(), open).ok()?;
                call!((*caches.fid()).ops, bind(caches.fid(), monitor.cast(), 0))
            };
            (status == 0).then_some(Self(monitor))
        })
    }

    /// Lets the caches keep `memory` until the result is dropped.
    pub fn cover(self, memory: *mut [u8]) -> Cover {
        // SAFETY: this only reads a constant.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let end = (memory.addr() + memory.len()).next_multiple_of(page);
        let pages = memory.addr() / page * page..end;
        *COVERED.lock().entry((pages.start, pages.end)).or_default() += 1;
        Cover { monitor: self, pages }
    }
}

#[derive(Debug)]
pub(crate) struct Cover {
    monitor: Monitor,
    pages: Range<usize>,
}

impl Drop for Cover {
    fn drop(&mut self) {
        let (Range { start, end }, monitor) = (self.pages.clone(), self.monitor.0);
        let mut covered = COVERED.lock();
        let count = covered.entry((start, end)).or_insert(1);
        *count -= 1;
        if *count > 0 {
            return;
        }
        covered.remove(&(start, end));
        // libfabric holds its own lock when it calls `subscribe`.
        drop(covered);
        // SAFETY: the import has filled in the table, and the address is not followed.
        unsafe {
            let notify = (*(*monitor).import_ops).notify.expect("the table's only function");
            notify(monitor, ptr::without_provenance(start), end - start);
        }
    }
}

extern "C" fn start(_: *mut sys::fid_mem_monitor) -> c_int {
    0
}

extern "C" fn stop(_: *mut sys::fid_mem_monitor) {}

/// After a refusal, the provider uses the registration once and does not keep it.
extern "C" fn subscribe(_: *mut sys::fid_mem_monitor, start: *const c_void, len: usize) -> c_int {
    let (start, end) = (start.addr(), start.addr() + len);
    let is_covered = COVERED.lock().range(..=(start, usize::MAX)).rev().any(|(it, _)| end <= it.1);
    if is_covered { 0 } else { -libc::EFAULT }
}

extern "C" fn unsubscribe(_: *mut sys::fid_mem_monitor, _: *const c_void, _: usize) {}

extern "C" fn valid(_: *mut sys::fid_mem_monitor, _: *const c_void, _: usize) -> bool {
    true
}
