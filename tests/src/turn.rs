//! Decides which jobs may run side by side.

use std::fs::File;

use antidote::{Condvar, Mutex};
use rustix::fs::FlockOperation;

use crate::tools::{cores, lock_file};

static SHARING: Mutex<usize> = Mutex::new(0);
static ONE_HAS_ENDED: Condvar = Condvar::new();

/// A job's leave to run, which lasts until this is dropped.
pub struct Turn {
    _lock: File,
    is_shared: bool,
}

impl Turn {
    /// Waits until no other job runs. A rank that spins needs this: where it shares a core with its
    /// peer, each message costs a time slice.
    pub fn alone() -> Self {
        Self { _lock: lock_file("job", FlockOperation::LockExclusive), is_shared: false }
    }

    /// Waits for room beside other jobs whose ranks yield or sleep when they are idle.
    pub fn shared() -> Self {
        let mut sharing = SHARING.lock();
        // Much of a job's time goes in waiting, so one more than the cores keeps those busy.
        while *sharing > cores() {
            sharing = ONE_HAS_ENDED.wait(sharing);
        }
        *sharing += 1;
        drop(sharing);
        Self { _lock: lock_file("job", FlockOperation::LockShared), is_shared: true }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.is_shared {
            *SHARING.lock() -= 1;
            ONE_HAS_ENDED.notify_one();
        }
    }
}
