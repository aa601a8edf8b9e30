//! Lets MPI make progress, by probing a communicator on which no message ever comes.
//!
//! A probe that finds a message makes none, so the program's communicators would not do.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Once;
use std::thread::{self, ThreadId};

use antidote::Mutex;
use mpi::environment::threading_support;
use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::{Communicator, Source};
use mpi::{Threading, ffi};

use crate::api::device::ForeignProgress;

/// Open MPI runs some of its progress functions only in every eighth call.
const PROBES_PER_POLL: usize = 8;

/// How far up the stack a call from MPI is looked for.
const MOST_FRAMES: usize = 256;

/// Locked during a poll, and empty from the start of `MPI_Finalize`.
static SILENT: Mutex<Option<Silent>> = Mutex::new(None);

struct Silent(SimpleCommunicator);

// SAFETY: a handle is valid in every thread, and only those that may call MPI use this one.
unsafe impl Send for Silent {}

pub(super) struct MpiProgress {
    thread: ThreadId,
}

impl MpiProgress {
    /// MPI must be running. None if the program takes turns at calling it, since only the program
    /// knows whose turn it is.
    pub(super) fn for_this_thread() -> Option<Self> {
        static OPENED: Once = Once::new();
        (threading_support() != Threading::Serialized).then(|| {
            OPENED.call_once(open_silent);
            Self { thread: thread::current().id() }
        })
    }
}

impl ForeignProgress for MpiProgress {
    fn may_poll(&self) -> bool {
        thread::current().id() == self.thread && !is_called_by_mpi()
    }

    fn poll(&self) {
        // Whoever has the lock is polling already, or finalizing.
        if let Ok(Some(Silent(silent))) = SILENT.try_lock().as_deref() {
            (0..PROBES_PER_POLL).for_each(|_| _ = silent.any_process().immediate_probe());
        }
    }
}

fn open_silent() {
    // Unlike a duplicate, a split copies none of the program's attributes.
    let silent = SimpleCommunicator::self_comm().split_by_color(Color::with_value(0));
    *SILENT.lock() = silent.map(Silent);
    let mut key = 0;
    // SAFETY: MPI is running, and the callbacks have its signatures. `MPI_Finalize` deletes the
    // attributes of `MPI_COMM_SELF` before it does anything else.
    unsafe {
        ffi::MPI_Comm_create_keyval(
            Some(do_not_copy),
            Some(close_silent),
            &mut key,
            ptr::null_mut(),
        );
        ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, ptr::null_mut());
        ffi::MPI_Comm_free_keyval(&mut key);
    }
}

/// # Safety
/// `is_copied` must be writable.
unsafe extern "C" fn do_not_copy(
    _: ffi::MPI_Comm,
    _key: c_int,
    _state: *mut c_void,
    _value: *mut c_void,
    _copy: *mut c_void,
    is_copied: *mut c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { is_copied.write(0) };
    ffi::MPI_SUCCESS as c_int
}

/// Waits for a poll that another thread is making.
extern "C" fn close_silent(_: ffi::MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    *SILENT.lock() = None;
    ffi::MPI_SUCCESS as c_int
}

/// Whether this is a callback, such as a reduction's, which must not call MPI. Only the stack tells.
fn is_called_by_mpi() -> bool {
    let library = object_of(ffi::PMPI_Iprobe as *const c_void);
    let mut frames = [ptr::null_mut(); MOST_FRAMES];
    // SAFETY: there is room for that many.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), MOST_FRAMES as c_int) };
    // The frames of an MPI that is linked statically look like the program's.
    library != object_of(is_called_by_mpi as *const c_void)
        && frames[..depth as usize].iter().any(|&frame| object_of(frame) == library)
}

/// Where the executable or library that holds `code` is loaded.
fn object_of(code: *const c_void) -> Option<*mut c_void> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: any address may be asked about, and success fills `info`.
    unsafe { (libc::dladdr(code, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase) }
}
