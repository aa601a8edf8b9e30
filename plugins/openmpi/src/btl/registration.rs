//! Windows' memory. Each is a region of the engine's, so a NIC registers it once and not for each
//! transfer. ob1's buffers go by their addresses. Only with CUDA do they have handles, which tell
//! GPU memory from the host's.

use std::ffi::{c_int, c_void};
use std::ptr::{self, slice_from_raw_parts_mut};
use std::sync::LazyLock;

use bytelane::raw::Registration;
use bytelane::transport::{Key, Remote};

use super::module::Role;
use crate::cuda;
use crate::opal::*;
use crate::runtime::runtime;

pub(crate) type Handle = *mut mca_btl_base_registration_handle_t;

/// Open MPI copies the first field to the peers.
#[repr(C)]
struct Registered {
    key: u64,
    _registration: Registration,
}

pub(crate) unsafe extern "C" fn register_mem(
    _: *mut mca_btl_base_module_t,
    _: *mut mca_btl_base_endpoint_t,
    base: *mut c_void,
    size: usize,
    _flags: u32,
) -> Handle {
    let (engine, memory) = (&runtime().engine, slice_from_raw_parts_mut(base.cast(), size));
    // SAFETY: Open MPI keeps the memory until it has deregistered it.
    let registration = unsafe {
        match cuda::is_window_on_gpu(memory) {
            true => engine.register_gpu(memory, None),
            false => engine.register(memory),
        }
    };
    registration.map_or(ptr::null_mut(), |registration| {
        let key = registration.start().key.to_bits();
        Box::into_raw(Box::new(Registered { key, _registration: registration })).cast()
    })
}

pub(crate) unsafe extern "C" fn deregister_mem(
    _: *mut mca_btl_base_module_t,
    handle: Handle,
) -> c_int {
    // SAFETY: Open MPI passes a handle from `register_mem`, once.
    drop(unsafe { Box::from_raw(handle.cast::<Registered>()) });
    OPAL_SUCCESS
}

pub(crate) extern "C" fn locate_buffer(
    _: *mut mca_btl_base_module_t,
    _: *mut mca_btl_base_endpoint_t,
    base: *mut c_void,
    _size: usize,
    _flags: u32,
) -> Handle {
    static HANDLES: LazyLock<[u64; 2]> =
        LazyLock::new(|| [Key::ADDRESS_SPACE, Key::GPU_ADDRESS_SPACE].map(Key::to_bits));
    // Open MPI only reads a handle.
    ptr::from_ref(&HANDLES[usize::from(cuda::is_on_gpu(base.cast()))]).cast_mut().cast()
}

pub(crate) extern "C" fn forget_buffer(_: *mut mca_btl_base_module_t, _: Handle) -> c_int {
    OPAL_SUCCESS
}

/// # Safety
/// For a module that has handles, `handle` must be null or a copy of one that the target made.
pub(crate) unsafe fn remote(
    module: *mut mca_btl_base_module_t,
    handle: Handle,
    address: u64,
) -> Remote {
    // ob1 passes a pointer even to a handle of no bytes.
    let has_handle = !handle.is_null() && (cuda::is_on() || Role::of(module) == Role::Windows);
    // SAFETY: the caller's promise.
    let key = has_handle.then(|| unsafe { handle.cast::<u64>().read_unaligned() });
    Remote { key: key.map_or(Key::ADDRESS_SPACE, Key::from_bits), address }
}
