//! Starts a thread that the program has not asked for, and should not notice.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::thread::{self, JoinHandle};
use std::{io, mem, ptr, slice};

const STACK: usize = 2 << 20;

#[cfg(target_env = "gnu")]
const TIGHT_ADDRESS_SPACE: libc::rlim_t = 2 << 30;

/// Every thread of bytelane's libraries starts here.
pub fn spawn_background(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    spare_address_space();
    let builder = thread::Builder::new().name(name.into()).stack_size(STACK + thread_local_bytes());
    with_signals_blocked(|| builder.spawn(|| hidden_from_thread_sanitizer(body)))
}

/// glibc reserves 64 MiB of addresses for each thread's allocations, which a tight `ulimit -v` has no
/// room for. Under such a limit, new threads share what is reserved already.
fn spare_address_space() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the first call writes only `limit`, and the second may be made at any time.
    unsafe {
        let mut limit = mem::zeroed();
        if libc::getrlimit(libc::RLIMIT_AS, &mut limit) == 0 && limit.rlim_cur < TIGHT_ADDRESS_SPACE
        {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }
}

/// The C library takes each thread's copy of the program's thread-local data out of its stack.
fn thread_local_bytes() -> usize {
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, sum: *mut c_void) -> c_int {
        // SAFETY: the C library passes a loaded object, and the pointer that it was given.
        unsafe {
            let segments = slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
            for segment in segments.iter().filter(|segment| segment.p_type == libc::PT_TLS) {
                *sum.cast::<usize>() += (segment.p_memsz + segment.p_align) as usize;
            }
        }
        0
    }
    let mut sum = 0_usize;
    // SAFETY: the sum outlasts the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut sum).cast()) };
    sum
}

/// A thread started inside inherits the mask, and so never takes the program's signals.
fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: a signal set is plain data, and both are valid for the calls.
    let before = unsafe {
        let (mut blocked, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut blocked);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGSYS] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut before);
        before
    };
    let started = start();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    started
}

/// The sanitizer sees this library's calls of `malloc` and `memcpy`, but not its locks and atomics,
/// and so would report races that are none.
fn hidden_from_thread_sanitizer(body: impl FnOnce()) {
    let annotate = |name: &CStr| {
        type Annotation = Option<extern "C" fn(file: *const c_char, line: c_int)>;
        // SAFETY: the name is terminated. If the sanitizer's runtime is loaded, it has this type.
        let annotation: Annotation =
            unsafe { mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) };
        annotation.inspect(|annotate| annotate(c"bytelane".as_ptr(), 0));
    };
    // It covers reads too.
    annotate(c"AnnotateIgnoreWritesBegin");
    body();
    annotate(c"AnnotateIgnoreWritesEnd");
}
