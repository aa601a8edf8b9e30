//! Open MPI 4.1: a modex behind a table of functions, and CUDA in a library that BTLs start.

use std::ffi::{CStr, OsStr, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::OnceLock;

use bytelane::Error;
use bytelane::modex::ProcessName;
use bytelane::raw::Message;
use libloading::os::unix::Library;

use super::{Value, Wait};
use crate::btl::{fragment, module};
use crate::lane::Lane;
use crate::lock::Lock;
use crate::object;
use crate::opal::*;

pub(crate) const BTL_INTERFACE: (c_int, c_int) = (3, 1);
pub(crate) const PML_INTERFACE: (c_int, c_int) = (2, 0);
pub(crate) const COLL_INTERFACE: (c_int, c_int) = (2, 0);
pub(crate) const PML_FLAGS: c_int = 0;

/// The size of ob1's largest header, which it takes off the eager limit.
pub(crate) const OB1_HEADER: usize = 56;

/// A module's flag. Here osc/rdma takes it for granted.
pub(crate) const COMPLETES_REMOTELY: u32 = 0;

/// Whether `MPI_Finalize` leaves the launcher before it closes the BTLs.
pub(crate) const MODEX_ENDS_FIRST: bool = false;

/// Whether osc/rdma makes windows of ranks that no one BTL reaches.
pub(crate) const WINDOWS_SPAN_BTLS: bool = false;

pub(crate) const GETS_GPU_MEMORY: u32 = MCA_BTL_FLAGS_CUDA_GET;

pub(crate) const CONVERTOR_ON_GPU: u32 = CONVERTOR_CUDA | CONVERTOR_CUDA_UNIFIED;

/// Returns none if the handler is empty.
///
/// # Safety
/// `handler` is that of the message's tag, the message is unreleased, and no lane is locked.
#[inline(always)]
pub(crate) unsafe fn deliver(
    handler: mca_btl_active_message_callback_t,
    message: &Message,
    _lane: &Lock<Lane>,
) -> Option<()> {
    let mut segment = fragment::segment(message.bytes());
    // Handlers read only these fields, and clearing the rest shows in the message rate.
    let mut descriptor = MaybeUninit::<mca_btl_base_descriptor_t>::uninit();
    let descriptor = descriptor.as_mut_ptr();
    let module = module::messages(message.is_remote());
    // SAFETY: the fields lie in the local variable, which outlives the call as the bytes do.
    unsafe {
        (*descriptor).des_segments = &mut segment;
        (*descriptor).des_segment_count = 1;
        (*descriptor).des_flags = 0;
        handler.cbfunc?(module, message.tag() as u8, descriptor, handler.cbdata);
    }
    Some(())
}

pub(crate) fn put(key: &CStr, bytes: &[u8]) -> c_int {
    let mut value = byte_object(key, bytes);
    // SAFETY: `put` only copies the value, and the table is filled before components start.
    unsafe { opal_pmix.put.map_or(OPAL_ERR_NOT_SUPPORTED, |put| put(OPAL_PMIX_GLOBAL, &mut value)) }
}

pub(crate) fn get(name: ProcessName, key: &CStr, wait: Wait) -> Option<Value> {
    let process = opal_process_name_t { jobid: name.job as u32, vpid: name.rank };
    let mut optional = opal_value_t { type_: TYPE_BOOL, ..empty_value(c"pmix.optional") };
    optional.data.flag = true;
    let mut value: *mut opal_value_t = ptr::null_mut();
    // SAFETY: a value is a list item, and a get only reads its hints. On success `value` is a new
    // object, which is ours to release.
    unsafe {
        let get = opal_pmix.get?;
        let status = in_list((&raw mut optional).cast(), |hints| {
            let hints = if wait == Wait::No { hints } else { ptr::null_mut() };
            get(&process, key.as_ptr(), hints, &mut value)
        });
        let found = read(value.as_ref().filter(|_| status == OPAL_SUCCESS)?);
        object::release(value.cast());
        found
    }
}

pub(crate) fn publish(key: &CStr, bytes: &[u8]) -> c_int {
    let mut value = byte_object(key, bytes);
    // SAFETY: a value is a list item, and `publish` only copies it.
    let status = unsafe { in_list((&raw mut value).cast(), |list| Some(opal_pmix.publish?(list))) };
    status.unwrap_or(OPAL_ERR_NOT_SUPPORTED)
}

/// What [`publish`] was given.
pub(crate) fn look_up(key: &CStr) -> Option<Value> {
    let mut found = opal_pmix_pdata_t { value: empty_value(key), ..Default::default() };
    // SAFETY: it is a list item. On success its value's bytes come from `malloc`.
    unsafe {
        let look_up = |list| Some(opal_pmix.lookup?(list, ptr::null_mut()));
        let status = in_list((&raw mut found).cast(), look_up)?;
        let value = (status == OPAL_SUCCESS).then(|| read(&found.value))??;
        libc::free(found.value.data.bo.bytes.cast());
        Some(value)
    }
}

fn empty_value(key: &CStr) -> opal_value_t {
    opal_value_t { key: key.as_ptr().cast_mut(), ..Default::default() }
}

/// A value that borrows `key` and `bytes`.
fn byte_object(key: &CStr, bytes: &[u8]) -> opal_value_t {
    let mut value = opal_value_t { type_: TYPE_BYTES, ..empty_value(key) };
    value.data.bo =
        opal_byte_object_t { size: bytes.len() as i32, bytes: bytes.as_ptr().cast_mut() };
    value
}

/// # Safety
/// The value's data must be what its type tag says.
unsafe fn read(value: &opal_value_t) -> Option<Value> {
    // SAFETY: the caller's promise.
    unsafe {
        match value.type_ {
            TYPE_BYTES => Value::bytes(value.data.bo.bytes, value.data.bo.size as usize),
            TYPE_STRING => Value::text(value.data.string),
            TYPE_SIZE => Some(Value::Number(value.data.size as u64)),
            TYPE_U32 => Some(Value::Number(value.data.uint32.into())),
            _ => None,
        }
    }
}

/// Runs `call` on a list of just `item`.
///
/// # Safety
/// `item` must be valid, and `call` must only walk the list.
unsafe fn in_list<T>(item: *mut opal_list_item_t, call: impl FnOnce(*mut opal_list_t) -> T) -> T {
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

/// Open MPI's common/cuda, which lies beside libopen-pal unless it is a part of it.
const COMMON_CUDA: &str = "libmca_common_cuda.so.40";

static STARTED_CUDA: OnceLock<Library> = OnceLock::new();

/// Open MPI takes every buffer for host memory until some BTL has done this.
pub(crate) fn start_cuda() -> bytelane::Result<()> {
    // SAFETY: the library is Open MPI's own, and the function has this type. If it finds no driver,
    // it says so, and the process has no GPU memory.
    unsafe {
        let library = Library::new(libopen_pal().with_file_name(COMMON_CUDA))
            .unwrap_or_else(|_| Library::this());
        let start = library.get::<extern "C" fn() -> c_int>(b"mca_common_cuda_stage_one_init");
        start.map_err(|_| {
            let remedy = "use one that was built with CUDA, or set opal_cuda_support=0";
            Error::Invalid(format!("this Open MPI has no {COMMON_CUDA}; {remedy}"))
        })?();
        STARTED_CUDA.get_or_init(|| library);
    }
    Ok(())
}

/// # Safety
/// `comm` must be live.
pub(crate) unsafe fn name_of(comm: *mut ompi_communicator_t) -> *const std::ffi::c_char {
    // SAFETY: the caller's promise.
    unsafe { (&raw const (*comm).c_name).cast() }
}

/// A rank that aborts exits as soon as it has told the launcher.
pub(crate) fn record_before_abort() {
    static ABORT: OnceLock<opal_pmix_base_module_abort_fn_t> = OnceLock::new();
    unsafe extern "C" fn abort(
        status: c_int,
        text: *const std::ffi::c_char,
        processes: *mut opal_list_t,
    ) -> c_int {
        bytelane_status::record_early_end();
        // SAFETY: these are the arguments of Open MPI's call.
        ABORT
            .get()
            .copied()
            .flatten()
            .map_or(OPAL_ERR_NOT_SUPPORTED, |abort| unsafe { abort(status, text, processes) })
    }
    // SAFETY: no other thread uses the table during `MPI_Init`.
    unsafe {
        ABORT.get_or_init(|| opal_pmix.abort);
        opal_pmix.abort = Some(abort);
    }
}

/// Follows the runtime's stop.
pub(crate) fn stop() {
    // SAFETY: the function has this type, and undoes `start_cuda`.
    let find =
        |library: &Library| unsafe { library.get::<extern "C" fn()>(b"mca_common_cuda_fini").ok() };
    STARTED_CUDA.get().and_then(find).inspect(|stop| stop());
}

fn libopen_pal() -> &'static Path {
    // SAFETY: the variable lies in that library, whose name lasts while it is loaded.
    let name = unsafe {
        let mut found = std::mem::zeroed();
        assert_ne!(libc::dladdr((&raw const opal_cuda_support).cast(), &mut found), 0);
        CStr::from_ptr(found.dli_fname)
    };
    Path::new(OsStr::from_bytes(name.to_bytes()))
}

/// This version knows no GPU but CUDA's.
pub(crate) fn has_other_accelerator() -> bool {
    false
}

#[inline]
pub(crate) fn is_on_other_accelerator(_buffer: *const u8) -> bool {
    false
}

/// Why the PML cannot serve, among the reasons that are particular to this version.
pub(crate) fn obstacle_to_pml() -> Option<&'static str> {
    None
}

/// A number that all of a communicator's ranks know it by, and that none knows another by.
///
/// # Safety
/// `comm` must be live.
pub(crate) unsafe fn context_of(comm: *mut ompi_communicator_t) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { (*comm).c_contextid }
}
