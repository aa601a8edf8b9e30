//! Puts, gets and atomics.

use std::ffi::{c_int, c_void};
use std::ptr::{self, slice_from_raw_parts, slice_from_raw_parts_mut};

use bytelane::raw::{Memory, Posted};
use bytelane::transport::{Atomic, AtomicOp, Operation, Remote, Width};

use super::endpoint::Endpoint;
use super::module::Role;
use super::own_lock;
use super::registration::{Handle, remote};
use crate::opal::*;
use crate::runtime::runtime;
use crate::{cuda, finalize};

pub(crate) const ATOMICS: u32 = MCA_BTL_ATOMIC_SUPPORTS_ADD
    | MCA_BTL_ATOMIC_SUPPORTS_AND
    | MCA_BTL_ATOMIC_SUPPORTS_OR
    | MCA_BTL_ATOMIC_SUPPORTS_XOR
    | MCA_BTL_ATOMIC_SUPPORTS_SWAP
    | MCA_BTL_ATOMIC_SUPPORTS_CSWAP
    | MCA_BTL_ATOMIC_SUPPORTS_32BIT
    | MCA_BTL_ATOMIC_SUPPORTS_GLOB;

/// Set in the context of a completion that is a [`Transfer`]'s and not a fragment's. The other bits
/// are its key in the lane.
pub(crate) const TRANSFER_MARK: u64 = 1;

/// What to tell Open MPI when an operation is complete.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    local: *mut c_void,
    /// How to store the result at `local`, for a fetching atomic.
    fetched: Option<Fetch>,
    callback: mca_btl_base_rdma_completion_fn_t,
    context: *mut c_void,
    data: *mut c_void,
}

#[derive(Clone, Copy)]
struct Fetch {
    width: Width,
    hidden_bits: u64,
}

impl Fetch {
    fn new(flags: c_int) -> Self {
        Self { width: width(flags), hidden_bits: 0 }
    }
}

// SAFETY: Open MPI takes callbacks on whichever thread makes progress.
unsafe impl Send for Transfer {}

impl Transfer {
    /// # Safety
    /// Open MPI must have asked for `operation`, with this transfer's arguments.
    unsafe fn start(mut self, operation: Operation) -> c_int {
        // SAFETY: Open MPI passes a live endpoint.
        let route = unsafe { Endpoint::from_raw(self.endpoint) }.rma_route();
        let (lane, peer) = route.unwrap_or_else(|error| runtime().fail(&error));
        let mut lane = lane.lock();
        // osc/rdma retries a refusal. ob1, whose gets are bounded by its receives, may not.
        let is_ob1s_get =
            matches!(operation, Operation::Get { .. }) && Role::of(self.module) != Role::Windows;
        if lane.transfers.len() >= lane.limit && !is_ob1s_get {
            return OPAL_ERR_OUT_OF_RESOURCE;
        }
        let hidden_bits = own_lock::bits_to_hide(&operation, self.fetched.is_some());
        self.fetched = self.fetched.map(|fetch| Fetch { hidden_bits, ..fetch });
        let context = (lane.transfers.vacant_key() as u64) << 1 | TRANSFER_MARK;
        // SAFETY: Open MPI keeps both ends' memory valid until the callback.
        let posted = unsafe {
            match operation {
                Operation::Get { from, to, local_key: key } if is_ob1s_get => {
                    lane.device.fetch(peer, from, Memory { bytes: to, key }, context)
                }
                _ => lane.device.post(peer, operation, context),
            }
        };
        let result = match posted {
            // As in `progress`, it never completes.
            Err(_) if finalize::has_begun() => return OPAL_SUCCESS,
            Ok(Posted::Pending) => {
                lane.transfers.insert(self);
                return OPAL_SUCCESS;
            }
            Ok(Posted::Done(value)) => Ok(value),
            Err(error) => Err(error),
        };
        drop(lane);
        // SAFETY: the operation is complete, and no lock is held.
        unsafe { self.finish(result.unwrap_or_else(|error| runtime().fail(&error))) };
        OPAL_SUCCESS
    }

    /// # Safety
    /// The operation must be complete, and no lane may be locked.
    pub(crate) unsafe fn finish(self, value: u64) {
        let Self { module, endpoint, local, fetched, callback, context, data } = self;
        // SAFETY: a fetching atomic comes with room for its result, and the rest is Open MPI's own.
        unsafe {
            match fetched {
                Some(Fetch { width: Width::U32, .. }) => {
                    local.cast::<u32>().write_unaligned(value as u32)
                }
                Some(fetch) => local.cast::<u64>().write_unaligned(value & !fetch.hidden_bits),
                None => {}
            }
            if let Some(callback) = callback {
                callback(module, endpoint, local, ptr::null_mut(), context, data, OPAL_SUCCESS);
            }
        }
    }
}

fn width(flags: c_int) -> Width {
    if flags as u32 & MCA_BTL_ATOMIC_FLAG_32BIT != 0 { Width::U32 } else { Width::U64 }
}

/// MPI lets a word lie anywhere. When an atomic is declined, osc/rdma locks, gets and puts.
fn takes_atomics(word: Remote, flags: c_int) -> bool {
    word.address.is_multiple_of(width(flags) as u64) && !word.key.is_gpu()
}

pub(crate) unsafe extern "C" fn put(
    module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    local: *mut c_void,
    address: u64,
    _: Handle,
    remote_handle: Handle,
    size: usize,
    _flags: c_int,
    _order: c_int,
    callback: mca_btl_base_rdma_completion_fn_t,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    // SAFETY: this is what Open MPI asked for.
    unsafe {
        let put = Operation::Put {
            from: slice_from_raw_parts(local.cast(), size),
            local_key: cuda::key_of(local.cast()),
            to: remote(module, remote_handle, address),
        };
        Transfer { module, endpoint, local, fetched: None, callback, context, data }.start(put)
    }
}

pub(crate) unsafe extern "C" fn get(
    module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    local: *mut c_void,
    address: u64,
    _: Handle,
    remote_handle: Handle,
    size: usize,
    _flags: c_int,
    _order: c_int,
    callback: mca_btl_base_rdma_completion_fn_t,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    // SAFETY: this is what Open MPI asked for.
    unsafe {
        let get = Operation::Get {
            from: remote(module, remote_handle, address),
            to: slice_from_raw_parts_mut(local.cast(), size),
            local_key: cuda::key_of(local.cast()),
        };
        Transfer { module, endpoint, local, fetched: None, callback, context, data }.start(get)
    }
}

pub(crate) unsafe extern "C" fn atomic_op(
    module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    address: u64,
    handle: Handle,
    op: mca_btl_base_atomic_op_t,
    operand: u64,
    flags: c_int,
    order: c_int,
    callback: mca_btl_base_rdma_completion_fn_t,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    let local = ptr::null_mut();
    // SAFETY: the same operation, with nowhere to put its result.
    unsafe {
        atomic_fop(
            module, endpoint, local, address, handle, handle, op, operand, flags, order, callback,
            context, data,
        )
    }
}

pub(crate) unsafe extern "C" fn atomic_fop(
    module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    local: *mut c_void,
    address: u64,
    _: Handle,
    remote_handle: Handle,
    op: mca_btl_base_atomic_op_t,
    operand: u64,
    flags: c_int,
    _order: c_int,
    callback: mca_btl_base_rdma_completion_fn_t,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    // SAFETY: Open MPI passes the target's handle, if any.
    let at = unsafe { remote(module, remote_handle, address) };
    if !takes_atomics(at, flags) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    let is_integer = flags as u32 & MCA_BTL_ATOMIC_FLAG_FLOAT == 0;
    let op = match op {
        MCA_BTL_ATOMIC_SWAP => AtomicOp::Swap(operand),
        MCA_BTL_ATOMIC_ADD if is_integer => AtomicOp::Add(operand),
        MCA_BTL_ATOMIC_AND => AtomicOp::And(operand),
        MCA_BTL_ATOMIC_OR => AtomicOp::Or(operand),
        MCA_BTL_ATOMIC_XOR => AtomicOp::Xor(operand),
        _ => return OPAL_ERR_NOT_SUPPORTED,
    };
    let atomic = Operation::Atomic { atomic: Atomic { op, width: width(flags) }, at };
    let fetched = (!local.is_null()).then(|| Fetch::new(flags));
    // SAFETY: this is what Open MPI asked for.
    unsafe { Transfer { module, endpoint, local, fetched, callback, context, data }.start(atomic) }
}

pub(crate) unsafe extern "C" fn atomic_cswap(
    module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    local: *mut c_void,
    address: u64,
    _: Handle,
    remote_handle: Handle,
    expected: u64,
    new: u64,
    flags: c_int,
    _order: c_int,
    callback: mca_btl_base_rdma_completion_fn_t,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    // SAFETY: Open MPI passes the target's handle, if any.
    let at = unsafe { remote(module, remote_handle, address) };
    if !takes_atomics(at, flags) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    let (op, width) = (AtomicOp::CompareSwap { expected, new }, width(flags));
    let atomic = Atomic { op, width };
    let transfer = Transfer {
        module,
        endpoint,
        local,
        fetched: Some(Fetch::new(flags)),
        callback,
        context,
        data,
    };
    if remote_handle.is_null() {
        // For a window that the node's ranks all map, osc/rdma passes the word's address in
        // this process, along with the target's endpoint. Only the missing handle shows it.
        // SAFETY: so the word is ours to change, and nothing is locked.
        unsafe { transfer.finish(atomic.apply(address as *mut u8)) };
        return OPAL_SUCCESS;
    }
    // SAFETY: this is what Open MPI asked for.
    unsafe { transfer.start(Operation::Atomic { atomic, at }) }
}
