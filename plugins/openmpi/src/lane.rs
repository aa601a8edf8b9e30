//! One device, with the component's bookkeeping for it.

use std::collections::VecDeque;
use std::sync::Once;

use bytelane::raw::{Device, Event};
use slab::Slab;

use crate::btl::fragment::Fragment;
use crate::btl::rma::Transfer;
use crate::log;
use crate::pml::FreeRequests;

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
    pub(crate) free_requests: FreeRequests,
    /// Counts the polls that Open MPI has not made.
    pub(crate) own_polls: u32,
    /// Counts the blocking receives.
    pub(crate) receives: u32,
    /// Open MPI's progress passes it by for the moment.
    pub(crate) skips_polls: bool,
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
            free_requests: FreeRequests::default(),
            own_polls: 0,
            receives: 0,
            skips_polls: false,
            was_idle: false,
        }
    }

    /// For a rank that waits in MPI, perhaps for a message behind those that `set_aside` holds up.
    #[inline(always)]
    pub(crate) fn accept_held_up_messages(&mut self) {
        if self.device.is_holding_up_senders() {
            self.pass_limit();
        }
    }

    #[cold]
    fn pass_limit(&mut self) {
        static NOTICE: Once = Once::new();
        let limit = self.device.set_aside_at_most(usize::MAX);
        self.device.set_aside_at_most(limit);
        NOTICE.call_once(|| {
            log::print_line(&format!(
                "bytelane: {} has over {limit} bytes of messages that it has not received, and takes \
                 more while it waits in MPI; receive sooner, or raise BYTELANE_SET_ASIDE",
                self.device.name().process
            ));
        });
    }

    /// True once all that was posted has ended. What arrives is dropped, since its sender may be
    /// waiting here too.
    pub(crate) fn wind_down(&mut self) -> bool {
        while let Some(event) = self.device.poll() {
            let Event::Message(message) = event else { continue };
            // SAFETY: it came from this device, and nothing reads it.
            unsafe { self.device.release(message) };
        }
        self.device.discard_unexpected(None);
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
