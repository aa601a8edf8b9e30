//! One device, with the component's bookkeeping for it.

use std::collections::VecDeque;

use bytelane::raw::{Device, Event};
use slab::Slab;

use crate::fragment::Fragment;
use crate::rma::Transfer;

#[expect(clippy::vec_box, reason = "Open MPI and the engine hold on to these by address")]
pub(crate) struct Lane {
    pub(crate) device: Device,
    pub(crate) free_fragments: Vec<Box<Fragment>>,
    /// Fragments that have gone out, and whose callbacks are to run in `progress`.
    pub(crate) sent: VecDeque<*mut Fragment>,
    /// Puts, gets and atomics whose callbacks have yet to run.
    pub(crate) transfers: Slab<Transfer>,
    /// The `descriptors` setting. It limits puts and atomics, and the fragments kept for reuse.
    pub(crate) limit: usize,
    /// The last poll found nothing.
    pub(crate) was_idle: bool,
}

// SAFETY: the fragments in `sent` are the lane's alone.
unsafe impl Send for Lane {}

impl Lane {
    pub(crate) fn new(mut device: Device) -> Self {
        Self {
            limit: device.take_over_limit(),
            device,
            free_fragments: Vec::new(),
            sent: VecDeque::new(),
            transfers: Slab::new(),
            was_idle: false,
        }
    }

    /// True once all that was posted has ended. What arrives is dropped, since its sender may be
    /// waiting here too.
    pub(crate) fn wind_down(&mut self) -> bool {
        while let Some(event) = self.device.poll() {
            let Event::Message(message) = event else { continue };
            // SAFETY: it came from this device, and nothing reads it.
            unsafe { self.device.release(message) };
        }
        self.device.flush(None)
    }

    /// # Safety
    /// The fragment must be from [`Fragment::prepare`], and no longer in use.
    #[inline]
    pub(crate) unsafe fn recycle(&mut self, fragment: *mut Fragment) {
        // SAFETY: the caller's promise.
        let fragment = unsafe { Box::from_raw(fragment) };
        if self.free_fragments.len() < self.limit {
            self.free_fragments.push(fragment);
        }
    }
}
