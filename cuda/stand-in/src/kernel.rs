//! Work of the program's own on the default stream, made of calls that a real driver has too.

use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use libloading::os::unix::Library;

use crate::SONAME;

const DEFAULT_STREAM: usize = 0;
const WAIT_FOR_EQUAL: u32 = 1; // CU_STREAM_WAIT_VALUE_EQ

/// Calls a function of the driver, which must succeed.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        let driver = Library::new(SONAME).unwrap();
        let function = driver.get::<extern "C" fn($($type),*) -> i32>(stringify!($name).as_bytes());
        assert_eq!(function.unwrap()($($argument),*), 0, stringify!($name));
    }};
}

/// Stands for a kernel on the default stream of GPU 0, which runs until this is dropped.
#[derive(Debug)]
pub struct Kernel {
    /// Pinned, and never freed, since the stream may read it at any later time.
    may_end: &'static AtomicU32,
}

impl Kernel {
    /// CUDA must be running. The primary context becomes this thread's current one.
    pub fn launch() -> Self {
        let (mut context, mut word) = (0, ptr::null_mut());
        // SAFETY: each call spells out its function's parameters, and the word is new.
        unsafe {
            call!(cuDevicePrimaryCtxRetain(&mut context => *mut usize, 0 => i32));
            call!(cuCtxSetCurrent(context => usize));
            call!(cuMemHostAlloc(&mut word => *mut *mut u32, 4 => usize, 0 => u32));
            word.write(0);
            call!(cuStreamWaitValue32_v2(
                DEFAULT_STREAM => usize, word => *mut u32, 1 => u32, WAIT_FOR_EQUAL => u32
            ));
            Self { may_end: AtomicU32::from_ptr(word) }
        }
    }

    /// Has it fill device memory as it ends.
    ///
    /// # Safety
    /// The memory must stay valid until the default stream has done that.
    pub unsafe fn then_fill(&self, start: *mut u8, byte: u8, len: usize) {
        // SAFETY: as above, and the caller's promise.
        unsafe {
            call!(cuMemsetD8Async(start => *mut u8, byte => u8, len => usize, DEFAULT_STREAM => usize));
        }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // Relaxed: the word guards no data of the CPU's.
        self.may_end.store(1, Ordering::Relaxed);
    }
}
