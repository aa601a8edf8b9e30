//! Uses the driver directly, as a user's program would.

use std::mem::ManuallyDrop;
use std::ptr;

use libloading::Library;

/// Loads the driver for good.
pub fn library() -> ManuallyDrop<Library> {
    // SAFETY: the driver may be loaded at any time.
    ManuallyDrop::new(unsafe { Library::new("libcuda.so.1") }.unwrap())
}

/// Calls a function of the driver, and yields its `CUresult`.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        let library = $crate::program::library();
        let name = stringify!($name).as_bytes();
        // SAFETY: each use spells out the function's parameters.
        let function = unsafe { library.get::<extern "C" fn($($type),*) -> i32>(name) };
        function.unwrap()($($argument),*)
    }};
}
pub(crate) use call;

pub fn init() {
    assert_eq!(call!(cuInit(0 => u32)), 0);
}

/// Creates a context that is not the primary one, and makes it current.
pub fn create_context() -> usize {
    init();
    let mut context = 0;
    assert_eq!(call!(cuCtxCreate_v2(&mut context => *mut usize, 0 => u32, 0 => i32)), 0);
    context
}

/// Makes the primary context current, as CUDA's runtime does.
pub fn use_primary_context() {
    init();
    let mut context = 0;
    assert_eq!(call!(cuDevicePrimaryCtxRetain(&mut context => *mut usize, 0 => i32)), 0);
    assert_eq!(call!(cuCtxSetCurrent(context => usize)), 0);
}

pub fn current_context() -> usize {
    let mut context = 0;
    assert_eq!(call!(cuCtxGetCurrent(&mut context => *mut usize)), 0);
    context
}

pub fn allocate(len: usize) -> *mut u8 {
    let mut start = ptr::null_mut();
    assert_eq!(call!(cuMemAlloc_v2(&mut start => *mut *mut u8, len => usize)), 0);
    start
}

pub fn allocate_from_pool(len: usize) -> *mut u8 {
    let mut start = ptr::null_mut();
    assert_eq!(call!(cuMemAllocAsync(&mut start => *mut *mut u8, len => usize, 0 => usize)), 0);
    assert_eq!(call!(cuStreamSynchronize(0 => usize)), 0);
    start
}

pub fn syncs_memops(pointer: *const u8) -> bool {
    let mut on = 0;
    assert_eq!(
        call!(cuPointerGetAttribute(&mut on => *mut u32, 6 => i32, pointer => *const u8)),
        0
    );
    on != 0
}
