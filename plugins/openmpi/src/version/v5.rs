//! Open MPI 5.0: PMIx called directly, receive descriptors, and GPUs behind the accelerator framework.

use std::collections::HashMap;
use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::LazyLock;

use antidote::Mutex;
use bytelane::modex::ProcessName;
use bytelane::raw::Message;

use super::{Value, Wait};
use crate::btl::endpoint::Endpoint;
use crate::btl::fragment;
use crate::btl::module::{self, Role};
use crate::component::padded;
use crate::lane::Lane;
use crate::lock::Lock;
use crate::opal::*;
use crate::runtime::runtime;
use crate::{cuda, parameters};

pub(crate) const BTL_INTERFACE: (c_int, c_int) = (3, 3);
pub(crate) const PML_INTERFACE: (c_int, c_int) = (2, 1);
pub(crate) const COLL_INTERFACE: (c_int, c_int) = (2, 4);

/// Without it there would be no MPI Sessions.
pub(crate) const PML_FLAGS: c_int = MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID as c_int;

/// The size of ob1's largest header, which it takes off the eager limit.
pub(crate) const OB1_HEADER: usize = 80;

/// A module's flag, without which osc/rdma does everything by messages.
pub(crate) const COMPLETES_REMOTELY: u32 = MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION;

/// Whether `MPI_Finalize` leaves the launcher before it closes the BTLs.
pub(crate) const MODEX_ENDS_FIRST: bool = true;

/// Whether osc/rdma makes windows of ranks that no one BTL reaches.
pub(crate) const WINDOWS_SPAN_BTLS: bool = true;

pub(crate) const GETS_GPU_MEMORY: u32 = MCA_BTL_FLAGS_ACCELERATOR_GET;

pub(crate) const CONVERTOR_ON_GPU: u32 = CONVERTOR_ACCELERATOR | CONVERTOR_ACCELERATOR_UNIFIED;

/// Returns none if the handler is empty.
///
/// # Safety
/// `handler` is that of the message's tag, the message is unreleased, and no lane is locked.
#[inline(always)]
pub(crate) unsafe fn deliver(
    handler: mca_btl_active_message_callback_t,
    message: &Message,
    lane: &Lock<Lane>,
) -> Option<()> {
    let is_ob1s = u32::from(message.tag()) >= MCA_BTL_TAG_PML;
    let descriptor = mca_btl_base_receive_descriptor_t {
        endpoint: if is_ob1s { ptr::null_mut() } else { sender(message, lane) },
        des_segments: &fragment::segment(message.bytes()),
        des_segment_count: 1,
        tag: message.tag() as u8,
        cbdata: handler.cbdata,
    };
    // SAFETY: the descriptor and the bytes outlive the call.
    unsafe { handler.cbfunc?(module::messages(message.is_remote()), &descriptor) };
    Some(())
}

/// A window that spans several BTLs works by messages, which are answered on this endpoint. It is
/// not one from `add_procs`, which may not have named the sender yet.
#[cold]
fn sender(message: &Message, lane: &Lock<Lane>) -> *mut mca_btl_base_endpoint_t {
    let name = lane.lock().device.peer_name(message.peer()).process;
    let role = Role::Messages { remote: message.is_remote() };
    let connect = || Box::new(Endpoint::new(name, role).unwrap_or_else(|it| runtime().fail(&it)));
    let mut senders = SENDERS.lock();
    ptr::from_ref::<Endpoint>(senders.entry(name).or_insert_with(connect)).cast_mut().cast()
}

static SENDERS: LazyLock<Mutex<HashMap<ProcessName, Box<Endpoint>>>> =
    LazyLock::new(Mutex::default);

/// # Safety
/// `comm` must be live.
pub(crate) unsafe fn name_of(comm: *mut ompi_communicator_t) -> *const std::ffi::c_char {
    // SAFETY: the caller's promise.
    unsafe { (*comm).c_name }
}

/// `MPI_Abort` calls PMIx directly here, and passes through no table.
pub(crate) fn record_before_abort() {}

/// Follows the runtime's stop.
pub(crate) fn stop() {
    SENDERS.lock().clear();
}

pub(crate) fn put(key: &CStr, bytes: &[u8]) -> c_int {
    // SAFETY: PMIx only copies the key and the value.
    unsafe { PMIx_Put(PMIX_GLOBAL as _, key.as_ptr(), &mut byte_object(bytes)) }
}

pub(crate) fn get(name: ProcessName, key: &CStr, wait: Wait) -> Option<Value> {
    // Open MPI and PMIx have the same number for a whole job.
    let mut process = pmix_proc_t { rank: name.rank, ..Default::default() };
    let mut optional = pmix_info_t { key: padded(c"pmix.optional"), ..Default::default() };
    (optional.value.type_, optional.value.data.flag) = (PMIX_BOOL as _, true);
    let (hints, count) = if wait == Wait::No { (&raw const optional, 1) } else { (ptr::null(), 0) };
    let mut value: *mut pmix_value_t = ptr::null_mut();
    // SAFETY: `nspace` has room for any name. On success `value` is from `malloc`, and ours.
    unsafe {
        let job = opal_pmix_convert_jobid(process.nspace.as_mut_ptr(), name.job as u32);
        (job == OPAL_SUCCESS).then_some(())?;
        let status = PMIx_Get(&process, key.as_ptr(), hints, count, &mut value);
        let found = take(value.as_ref().filter(|_| status == OPAL_SUCCESS)?);
        libc::free(value.cast());
        found
    }
}

pub(crate) fn publish(key: &CStr, bytes: &[u8]) -> c_int {
    let entry = pmix_info_t { key: padded(key), value: byte_object(bytes), ..Default::default() };
    // SAFETY: PMIx only copies the entry.
    unsafe { PMIx_Publish(&entry, 1) }
}

/// What [`publish`] was given.
pub(crate) fn look_up(key: &CStr) -> Option<Value> {
    let mut found = pmix_pdata_t { key: padded(key), ..Default::default() };
    // SAFETY: on success the value is ours.
    unsafe {
        (PMIx_Lookup(&mut found, 1, ptr::null(), 0) == OPAL_SUCCESS).then(|| take(&found.value))?
    }
}

/// A value that borrows `bytes`.
fn byte_object(bytes: &[u8]) -> pmix_value_t {
    let mut value = pmix_value_t { type_: PMIX_BYTE_OBJECT as _, ..Default::default() };
    value.data.bo = pmix_byte_object_t { bytes: bytes.as_ptr() as _, size: bytes.len() };
    value
}

/// Copies the value, and frees what it points to.
///
/// # Safety
/// The value must be of PMIx's making, and not used again.
unsafe fn take(value: &pmix_value_t) -> Option<Value> {
    let data = &value.data;
    // SAFETY: it holds what its type tag says.
    unsafe {
        let (copy, original) = match value.type_.into() {
            PMIX_BYTE_OBJECT => (Value::bytes(data.bo.bytes.cast(), data.bo.size), data.bo.bytes),
            PMIX_STRING => (Value::text(data.string), data.string),
            PMIX_SIZE => return Some(Value::Number(data.size as u64)),
            PMIX_UINT32 => return Some(Value::Number(data.uint32.into())),
            _ => return None,
        };
        libc::free(original.cast());
        copy
    }
}

/// The accelerator framework has done it.
pub(crate) fn start_cuda() -> bytelane::Result<()> {
    Ok(())
}

/// Whether Open MPI may hand over memory that the engine cannot reach, such as ROCm's.
#[inline]
pub(crate) fn has_other_accelerator() -> bool {
    static HAS_OTHER: LazyLock<bool> = LazyLock::new(|| {
        let selected = &raw const opal_accelerator_base_selected_component;
        // SAFETY: Open MPI selects one before it loads any BTL, and names end in a NUL.
        let name = unsafe { CStr::from_ptr((*selected).base_version.mca_component_name.as_ptr()) };
        name != c"null" && !(name == c"cuda" && cuda::is_on())
    });
    *HAS_OTHER
}

#[inline]
pub(crate) fn is_on_other_accelerator(buffer: *const u8) -> bool {
    // SAFETY: the table is filled along with the selection, and the call only looks the address up.
    has_other_accelerator()
        && unsafe {
            opal_accelerator
                .check_addr
                .is_some_and(|check| check(buffer.cast(), &mut 0, &mut 0) > 0)
        }
}

/// Why the PML cannot serve, among the reasons that are particular to this version.
pub(crate) fn obstacle_to_pml() -> Option<&'static str> {
    parameters::is_true(c"ompi", c"mpi", c"ft_enable").then_some("fault tolerance (ULFM) is on")
}

/// A number that all of a communicator's ranks know it by, and that none knows another by.
///
/// # Safety
/// `comm` must be live.
pub(crate) unsafe fn context_of(comm: *mut ompi_communicator_t) -> u32 {
    // SAFETY: the caller's promise.
    let (flags, index, id) = unsafe { ((*comm).c_flags, (*comm).c_index, (*comm).c_contextid) };
    if flags & OMPI_COMM_GLOBAL_INDEX != 0 {
        return index;
    }
    // One that was made from a group has an index of each process's choosing, below 2^31. But the
    // launcher has numbered it in turn. Up to 5.0.6, an inter-communicator shares its leaders' number.
    // SAFETY: both fields of the union are plain bytes.
    let is_shared = unsafe { id.cid_sub.u64_ } != 0;
    1 << 31 | u32::from(is_shared) << 30 | id.cid_base as u32 & ((1 << 30) - 1)
}
