//! Gives a forked child a copy of the heap.
//!
//! A private mapping of the file would go on showing the parent's writes, so the copy is made before
//! the fork, and the child moves it into place.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::os::fd::BorrowedFd;
use std::process;
use std::sync::MutexGuard;

use rustix::io::Errno;

use super::pages::Snapshot;
use super::{Heap, heap};

struct Forking {
    heap: MutexGuard<'static, Heap>,
    snapshot: Option<Result<Snapshot, Errno>>,
}

thread_local! {
    /// It has no destructor, so that even a thread that is ending can fork.
    static FORKING: Cell<Option<ManuallyDrop<Forking>>> = const { Cell::new(None) };
}

/// The earliest handlers are the last before a fork and the first after it, so other libraries' may
/// use the heap.
pub(super) fn watch() -> bool {
    // SAFETY: the handlers do not unwind, and the C library forgets them if this one is unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) == 0 }
}

extern "C" fn before() {
    let forking = heap().map(|heap| Forking { snapshot: heap.pages.snapshot(), heap });
    FORKING.set(forking.map(ManuallyDrop::new));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(Forking { mut heap, snapshot: Some(snapshot) }) =
        FORKING.take().map(ManuallyDrop::into_inner)
    else {
        return;
    };
    // SAFETY: the heap has been locked since the snapshot, and a child has one thread. Whoever
    // forks vouches for blocks that other threads wrote meanwhile, as `Allocator` says.
    if snapshot.and_then(|snapshot| unsafe { heap.pages.replace(snapshot) }).is_err() {
        let complaint = b"bytelane: cannot copy the heap for a forked child; raise `ulimit -v`\n";
        // SAFETY: the standard streams are always open. Their locks may be held for ever.
        _ = rustix::io::write(unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) }, complaint);
        process::abort();
    }
}
