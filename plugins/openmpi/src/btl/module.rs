//! The three modules, which are what Open MPI chooses among for each peer.
//!
//! ob1 gives a peer's messages to the most exclusive module, and osc/rdma wants one module that
//! reaches every rank, its own included. One module for both would take the place of `self`.
//! Messages take two, since the eager limit is a module's and the network wants a higher one.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

use bytelane::Settings;

use super::mca_btl_bytelane_component;
use super::{endpoint, registration, rma, send};
use crate::opal::*;
use crate::runtime::runtime;
use crate::{cuda, version};

/// ob1 cuts long non-contiguous messages into pieces of this size.
const MAX_SEND: usize = 32 << 10;

/// That of Open MPI's tcp BTL, header included. Programs that send before they receive rely on it.
const REMOTE_EAGER_LIMIT: usize = 64 << 10;

/// The modules for local and for remote messages. Relaxed: they are set during `MPI_Init`.
static MESSAGES: [AtomicPtr<mca_btl_base_module_t>; 2] =
    [const { AtomicPtr::new(ptr::null_mut()) }; 2];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// For ob1, to the other processes of this node or to those of other nodes.
    Messages { remote: bool },
    /// For osc/rdma.
    Windows,
}

impl Role {
    pub(crate) fn of(module: *mut mca_btl_base_module_t) -> Self {
        let remote = [false, true].into_iter().find(|&remote| module == messages(remote));
        remote.map_or(Self::Windows, |remote| Self::Messages { remote })
    }
}

#[inline(always)]
pub(crate) fn messages(remote: bool) -> *mut mca_btl_base_module_t {
    MESSAGES[usize::from(remote)].load(Ordering::Relaxed)
}

/// They are never freed, since Open MPI reads them after finalizing them.
pub(crate) fn create(settings: &Settings) -> [*mut mca_btl_base_module_t; 3] {
    let common = mca_btl_base_module_t {
        btl_component: &raw mut mca_btl_bytelane_component,
        btl_get_limit: usize::MAX,
        btl_put_limit: usize::MAX,
        btl_add_procs: Some(endpoint::add_procs),
        btl_del_procs: Some(endpoint::del_procs),
        btl_finalize: Some(finalize),
        btl_register_error: Some(register_error),
        btl_put: Some(rma::put),
        btl_get: Some(rma::get),
        btl_dump: Some(mca_btl_base_dump),
        ..Default::default()
    };
    let eager_limit = settings.eager_limit() + version::OB1_HEADER;
    let messages = mca_btl_base_module_t {
        // Above vader's, so that vader serves only if bytelane cannot.
        btl_exclusivity: MCA_BTL_EXCLUSIVITY_HIGH + 1,
        // In Mbit/s. ob1 uses a get only if its module has half of a peer's total.
        btl_bandwidth: 160_000,
        btl_flags: MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_SEND_INPLACE | MCA_BTL_FLAGS_RDMA,
        btl_eager_limit: eager_limit,
        btl_rndv_eager_limit: eager_limit,
        btl_max_send_size: MAX_SEND,
        btl_rdma_pipeline_send_length: eager_limit,
        btl_rdma_pipeline_frag_size: i32::MAX as usize,
        btl_min_rdma_pipeline_size: i32::MAX as usize,
        btl_alloc: Some(send::alloc),
        btl_free: Some(send::free),
        btl_prepare_src: Some(send::prepare_src),
        btl_send: Some(send::send),
        btl_sendi: Some(send::sendi),
        ..common
    };
    let mut messages = if cuda::is_on() { with_gpu_buffers(messages) } else { messages };
    if version::has_other_accelerator() {
        // ob1 would have a get write to its memory. This way Open MPI makes the copies.
        messages.btl_flags &= !(MCA_BTL_FLAGS_RDMA | version::GETS_GPU_MEMORY);
    }
    let remote_messages = mca_btl_base_module_t {
        btl_eager_limit: REMOTE_EAGER_LIMIT,
        btl_rndv_eager_limit: REMOTE_EAGER_LIMIT,
        btl_max_send_size: REMOTE_EAGER_LIMIT,
        btl_rdma_pipeline_send_length: REMOTE_EAGER_LIMIT,
        ..messages
    };
    let windows = mca_btl_base_module_t {
        // So low that it takes no share from the modules that ob1 uses.
        btl_bandwidth: 1,
        btl_flags: MCA_BTL_FLAGS_RDMA
            | MCA_BTL_FLAGS_ATOMIC_OPS
            | MCA_BTL_FLAGS_ATOMIC_FOPS
            | version::COMPLETES_REMOTELY,
        btl_atomic_flags: rma::ATOMICS,
        btl_register_mem: Some(registration::register_mem),
        btl_deregister_mem: Some(registration::deregister_mem),
        btl_registration_handle_size: size_of::<u64>(),
        btl_get_local_registration_threshold: usize::MAX,
        btl_put_local_registration_threshold: usize::MAX,
        btl_atomic_op: Some(rma::atomic_op),
        btl_atomic_fop: Some(rma::atomic_fop),
        btl_atomic_cswap: Some(rma::atomic_cswap),
        ..common
    };
    let modules =
        [messages, remote_messages, windows].map(|module| Box::into_raw(Box::new(module)));
    MESSAGES.iter().zip(modules).for_each(|(place, module)| place.store(module, Ordering::Relaxed));
    modules
}

/// Has ob1 move long messages of GPU memory by gets too, with handles that say where a buffer is.
fn with_gpu_buffers(messages: mca_btl_base_module_t) -> mca_btl_base_module_t {
    // `refuse_gpu_windows` must come before any window, so Open MPI must name all peers at once.
    let at_once = if version::WINDOWS_SPAN_BTLS { MCA_BTL_FLAGS_SINGLE_ADD_PROCS } else { 0 };
    mca_btl_base_module_t {
        btl_flags: messages.btl_flags | version::GETS_GPU_MEMORY | at_once,
        btl_register_mem: Some(registration::locate_buffer),
        btl_deregister_mem: Some(registration::forget_buffer),
        btl_registration_handle_size: size_of::<u64>(),
        // ob1 would not use one get for a longer message, if it has to be registered.
        btl_min_rdma_pipeline_size: usize::MAX,
        ..messages
    }
}

/// For when a peer is left to another BTL. A window that spans BTLs is copied by the CPU, yet osc/rdma
/// allows it on GPU memory if any module has this flag.
///
/// Messages keep their gets. ob1 has copied the flag for each peer by the time that the module for
/// windows, which is the least exclusive, is asked.
pub(crate) fn refuse_gpu_windows() {
    if version::WINDOWS_SPAN_BTLS {
        for remote in [false, true] {
            // SAFETY: the modules are never freed, and by now Open MPI only reads the flags.
            let flags = unsafe { AtomicU32::from_ptr(&raw mut (*messages(remote)).btl_flags) };
            // Relaxed: a window with this peer is made after the call that adds it.
            flags.fetch_and(!version::GETS_GPU_MEMORY, Ordering::Relaxed);
        }
    }
}

/// The modules share the runtime, which stops when the component closes.
extern "C" fn finalize(_: *mut mca_btl_base_module_t) -> c_int {
    OPAL_SUCCESS
}

extern "C" fn register_error(
    module: *mut mca_btl_base_module_t,
    handler: mca_btl_base_module_error_cb_fn_t,
) -> c_int {
    *runtime().error_handler.lock() = (handler, module as usize);
    OPAL_SUCCESS
}
