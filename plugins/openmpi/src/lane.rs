//! One device, with the component's bookkeeping for it.

use std::collections::VecDeque;

use bytelane::raw::Device;

use crate::fragment::Fragment;
use crate::rma::Transfer;

#[expect(clippy::vec_box, reason = "Open MPI and the engine hold on to these by address")]
pub(crate) struct Lane {
    pub(crate) device: Device,
    pub(crate) free_fragments: Vec<Box<Fragment>>,
    pub(crate) free_transfers: Vec<Box<Transfer>>,
    /// Fragments that have gone out, and whose callbacks are to run in `progress`.
    pub(crate) sent: VecDeque<*mut Fragment>,
    /// Sends, and puts, gets and atomics, whose callbacks have yet to run.
    pub(crate) sends: usize,
    pub(crate) transfers: usize,
    /// The `descriptors` setting. The component applies it, since ob1 survives only some refusals.
    pub(crate) limit: usize,
    /// ob1 may have parked sends that were refused.
    pub(crate) congested: bool,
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
            free_transfers: Vec::new(),
            sent: VecDeque::new(),
            sends: 0,
            transfers: 0,
            congested: false,
            was_idle: false,
        }
    }

    /// Whether a new message may start. ob1 retries the refused ones, in order, from the callback
    /// of each send that completes, so a refusal is never the last word and nothing overtakes them.
    #[inline(always)]
    pub(crate) fn admits_message(&mut self) -> bool {
        if self.sends >= self.limit {
            self.congested = true;
        }
        self.sends < self.limit
    }

    /// # Safety
    /// The fragment must be from [`Fragment::prepare`], and no longer in use.
    #[inline]
    pub(crate) unsafe fn recycle(&mut self, fragment: *mut Fragment) {
        // SAFETY: the caller's promise.
        self.free_fragments.push(unsafe { Box::from_raw(fragment) });
    }
}
