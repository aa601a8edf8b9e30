//! Gives a forked child the heap as it is at the instant of the fork.
//!
//! Only the kernel can do that while other threads write, and only for private memory. So the live
//! blocks become [private](super::private) first. Pages that bytelane has
//! [registered](super::pins), or that anyone else [may have pinned](super::pinning), must stay as they
//! are, and the child gets a [`Snapshot`] of those.

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::os::fd::BorrowedFd;
use std::process;

use antidote::MutexGuard;
use rustix::io::Errno;

use super::header::granules;
use super::snapshot::Snapshot;
use super::{Heap, heap, pinning};
use crate::memory::runs::Runs;
use crate::sys::mapping::Mapping;

struct Forking {
    /// None if the heap is inherited, and so all private.
    for_child: Option<ForChild>,
    heap: MutexGuard<'static, Heap>,
}

struct ForChild {
    snapshot: Result<Snapshot, Errno>,
    lock: Option<Mapping>,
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

impl Heap {
    fn prepare_for_child(&mut self) -> ForChild {
        while let Some(used) = self.blocks.take_oldest() {
            // SAFETY: it has been given back.
            unsafe { self.empty(used) };
        }
        self.private.collect(&self.pages, &mut self.blocks.empty);
        let in_use = self.shared_in_use();
        // The look at the devices comes last, so that hardly any time is left for one to be opened.
        self.pages.header().pins.freeze(|endpoints, pinned| {
            if !pinning::is_possible_beyond(endpoints) {
                in_use.iter().for_each(|run| self.private.add(run, &mut self.blocks.empty));
                // SAFETY: nothing else is pinned.
                unsafe { self.private.remap(&self.pages, &pinned) };
            }
        });
        let shared = self.shared_in_use().iter().chain(self.private.still_shared()).collect();
        ForChild {
            snapshot: Snapshot::new(&self.pages, shared),
            lock: self.private.lock_for_child(&self.pages),
        }
    }

    fn shared_in_use(&self) -> Runs {
        granules(self.pages.offsets())
            .filter(|one| {
                !self.private.holds(one.clone()) && !self.blocks.empty.covers(one.clone())
            })
            .collect()
    }
}

extern "C" fn before() {
    let forking = heap().map(|mut heap| Forking {
        for_child: (!heap.is_inherited).then(|| heap.prepare_for_child()),
        heap,
    });
    FORKING.set(forking.map(ManuallyDrop::new));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(Forking { mut heap, for_child: Some(ForChild { snapshot, lock }) }) =
        FORKING.take().map(ManuallyDrop::into_inner)
    else {
        return;
    };
    mem::forget(lock);
    heap.is_inherited = true;
    // SAFETY: the heap has been locked since the snapshot, and a child has one thread. Whoever
    // forks vouches for blocks that other threads wrote meanwhile, as `Allocator` says.
    if snapshot.and_then(|snapshot| unsafe { snapshot.install(&heap.pages) }).is_err() {
        let complaint = b"bytelane: cannot copy the heap for a forked child; raise `ulimit -v`\n";
        // SAFETY: the standard streams are always open. Their locks may be held for ever.
        _ = rustix::io::write(unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) }, complaint);
        process::abort();
    }
}
