//! The part of the driver's C interface that is used.
//!
//! A test compares each function with NVIDIA's headers, and each number with the name beside it.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::fmt;

use libloading::os::unix::Library;

use crate::{Code, Error, Result};

/// An address in the space that the host and the GPUs share.
pub type Address = usize;
/// A context, a stream or an event. Zero is none.
pub type Handle = usize;
/// The driver's handle for a GPU, which is its ordinal.
pub type Device = c_int;

const _: () = assert!(size_of::<Address>() == 8, "CUDA's addresses are 64 bits wide");

#[derive(Clone, Copy)]
#[repr(C)]
pub struct IpcHandle(pub [u8; 64]);

pub const POINTER_CONTEXT: c_int = 1; // CU_POINTER_ATTRIBUTE_CONTEXT
pub const POINTER_MEMORY_TYPE: c_int = 2; // CU_POINTER_ATTRIBUTE_MEMORY_TYPE
pub const POINTER_SYNC_MEMOPS: c_int = 6; // CU_POINTER_ATTRIBUTE_SYNC_MEMOPS
pub const POINTER_BUFFER_ID: c_int = 7; // CU_POINTER_ATTRIBUTE_BUFFER_ID
pub const POINTER_IS_MANAGED: c_int = 8; // CU_POINTER_ATTRIBUTE_IS_MANAGED
pub const POINTER_DEVICE_ORDINAL: c_int = 9; // CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
pub const POINTER_IS_IPC_CAPABLE: c_int = 10; // CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE
pub const POINTER_RANGE_START: c_int = 11; // CU_POINTER_ATTRIBUTE_RANGE_START_ADDR
pub const POINTER_RANGE_SIZE: c_int = 12; // CU_POINTER_ATTRIBUTE_RANGE_SIZE

pub const DEVICE_HAS_RDMA: c_int = 116; // CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED
pub const DEVICE_FLUSH_OPTIONS: c_int = 117; // CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS
pub const DEVICE_WRITE_ORDERING: c_int = 118; // CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING
pub const DEVICE_HAS_DMA_BUF: c_int = 124; // CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED

pub const CAPTURE_MODE_RELAXED: c_int = 2; // CU_STREAM_CAPTURE_MODE_RELAXED
pub const EVENT_DISABLE_TIMING: c_uint = 2; // CU_EVENT_DISABLE_TIMING
pub const FLUSH_CURRENT_CONTEXT: c_int = 0; // CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX
pub const FLUSH_OPTION_HOST: c_int = 1; // CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST
pub const FLUSH_TO_OWNER: c_int = 100; // CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER
pub const HANDLE_TYPE_DMA_BUF: c_int = 1; // CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD
pub const HOST_ALLOC_PORTABLE: c_uint = 1; // CU_MEMHOSTALLOC_PORTABLE
pub const IPC_LAZY_PEER_ACCESS: c_uint = 1; // CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
pub const MANAGED_ATTACH_GLOBAL: c_uint = 1; // CU_MEM_ATTACH_GLOBAL
pub const MEMORY_TYPE_HOST: c_uint = 1; // CU_MEMORYTYPE_HOST
pub const ORDERED_FOR_OWNER: c_int = 100; // CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER
pub const STREAM_BLOCKING: c_uint = 0; // CU_STREAM_DEFAULT
pub const STREAM_NON_BLOCKING: c_uint = 1; // CU_STREAM_NON_BLOCKING

/// Makes [`Driver`], with a method per function. One that the library lacks fails when it is called.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Driver {
            _library: Library,
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
        }

        #[allow(non_snake_case)]
        impl Driver {
            /// # Safety
            /// `library` must be the CUDA driver.
            pub unsafe fn new(library: Library) -> Self {
                Self {
                    // SAFETY: the type is the symbol's, and the library stays open beside it.
                    $($name: unsafe { library.get(stringify!($name).as_bytes()) }.ok().map(|f| *f),)*
                    _library: library,
                }
            }

            $(pub unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                let call = stringify!($name);
                let function = self.$name.ok_or(Error::OldDriver { call })?;
                // SAFETY: the caller keeps the function's contract.
                match unsafe { function($($argument),*) } {
                    0 => Ok(()),
                    number => Err(Error::Call { call, code: Code::new(number) }),
                }
            })*
        }
    };
}

functions! {
    cuInit(flags: c_uint);
    cuGetErrorString(code: c_int, text: *mut *const c_char);

    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: Device);
    cuDeviceGetPCIBusId(text: *mut c_char, len: c_int, device: Device);
    cuDevicePrimaryCtxGetState(device: Device, flags: *mut c_uint, active: *mut c_int);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: Device);
    cuDevicePrimaryCtxRelease_v2(device: Device);

    cuCtxGetCurrent(context: *mut Handle);
    cuCtxGetDevice(device: *mut Device);
    cuCtxGetId(context: Handle, id: *mut u64);
    cuCtxPushCurrent_v2(context: Handle);
    cuCtxPopCurrent_v2(context: *mut Handle);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_int);

    cuPointerGetAttribute(value: *mut c_void, attribute: c_int, address: Address);
    cuPointerGetAttributes(count: c_uint, attributes: *mut c_int, values: *mut *mut c_void, address: Address);
    cuPointerSetAttribute(value: *const c_void, attribute: c_int, address: Address);
    cuMemGetAddressRange_v2(base: *mut Address, size: *mut usize, address: Address);

    cuMemAlloc_v2(address: *mut Address, len: usize);
    cuMemAllocManaged(address: *mut Address, len: usize, flags: c_uint);
    cuMemHostAlloc(address: *mut Address, len: usize, flags: c_uint);
    cuMemFree_v2(address: Address);
    cuMemFreeHost(address: Address);

    cuStreamCreate(stream: *mut Handle, flags: c_uint);
    cuStreamSynchronize(stream: Handle);
    cuStreamDestroy_v2(stream: Handle);
    cuMemcpyAsync(to: Address, from: Address, len: usize, stream: Handle);
    cuMemsetD8Async(to: Address, byte: u8, len: usize, stream: Handle);

    cuEventCreate(event: *mut Handle, flags: c_uint);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventQuery(event: Handle);
    cuEventSynchronize(event: Handle);
    cuEventDestroy_v2(event: Handle);

    cuIpcGetMemHandle(handle: *mut IpcHandle, base: Address);
    cuIpcCloseMemHandle(base: Address);

    // Since CUDA 11.1, 11.3 and 11.7.
    cuIpcOpenMemHandle_v2(base: *mut Address, handle: IpcHandle, flags: c_uint);
    cuFlushGPUDirectRDMAWrites(target: c_int, scope: c_int);
    cuMemGetHandleForAddressRange(handle: *mut c_void, start: Address, len: usize, kind: c_int, flags: u64);
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Driver")
    }
}

/// A process has one driver.
impl PartialEq for Driver {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Driver {}
