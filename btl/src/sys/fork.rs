//! What a forked child must not do with its parent's job.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::process;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

use antidote::{Mutex, MutexGuard};

/// The process that made something. A forked child has no service thread, may find any lock held,
/// and shares its parent's queues, so it must leave that thing alone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Maker(u32);

impl Default for Maker {
    fn default() -> Self {
        Self(process::id())
    }
}

impl Maker {
    pub(crate) fn is_this_process(self) -> bool {
        self.0 == process::id()
    }
}

/// A socket that closes when this process dies, even if a forked child lives on. Peers learn of the
/// death in no other way.
#[derive(Debug)]
pub(crate) struct Uninherited(Option<OwnedFd>);

static OPEN: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

static FORKS: AtomicU64 = AtomicU64::new(0);

/// It changes before and after each fork, once this process has made an [`Uninherited`].
pub(crate) fn count() -> u64 {
    // Relaxed: it matters only for what was alive throughout a fork.
    FORKS.load(Ordering::Relaxed)
}

thread_local! {
    static FORKING: Cell<Option<MutexGuard<'static, BTreeSet<RawFd>>>> = const { Cell::new(None) };
}

fn open() -> MutexGuard<'static, BTreeSet<RawFd>> {
    OPEN.lock()
}

impl Uninherited {
    /// No fork happens while `make` runs.
    pub(crate) fn new<E>(make: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers do not unwind, and the C library forgets them if this one is
            // unloaded.
            _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) }
        });
        let mut open = open();
        make().inspect(|fd| _ = open.insert(fd.as_raw_fd())).map(|fd| Self(Some(fd)))
    }
}

impl AsFd for Uninherited {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("only `drop` takes it").as_fd()
    }
}

impl Drop for Uninherited {
    fn drop(&mut self) {
        // It closes under the lock, so no child gets it unlisted.
        let mut open = open();
        self.0.take().inspect(|fd| _ = open.remove(&fd.as_raw_fd()));
    }
}

extern "C" fn before() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    _ = FORKING.try_with(|guard| guard.set(Some(open())));
}

extern "C" fn in_parent() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    _ = FORKING.try_with(Cell::take);
}

/// The numbers stay taken, since the child's copies of their owners still hold them.
extern "C" fn in_child() {
    let Ok(Some(open)) = FORKING.try_with(Cell::take) else { return };
    // SAFETY: a child may make these calls, and they replace only this module's descriptors.
    unsafe {
        // This leaves room at the limit on files.
        let Some(&first) = open.first() else { return };
        libc::close(first);
        let nothing = libc::eventfd(0, libc::EFD_CLOEXEC);
        open.iter().for_each(|&fd| _ = libc::dup3(nothing, fd, libc::O_CLOEXEC));
        if nothing != first {
            libc::close(nothing);
        }
    }
}
