//! Shows this rank to `bytelane status`, and to the profile.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use bytelane::modex::{ProcessName, Record};
use bytelane::raw::Program;
use bytelane_status::{Need, Terms, Waiter};

use crate::modex::job_size;
use crate::object::uses_threads;
use crate::opal::*;
use crate::runtime::{runtime, runtime_if_started};
use crate::{finalize, pml, version};

/// A wait is shown after so many polls in vain: some tens of microseconds, or with a profile under one.
const USUAL_PATIENCE: u32 = 4096;
const PATIENCE_FOR_PROFILE: u32 = 32;

/// A poll that gives the core away counts as so many.
const YIELDING_POLL: u32 = 256;

/// Relaxed: it is set during `MPI_Init`.
static PATIENCE: AtomicU32 = AtomicU32::new(USUAL_PATIENCE);

struct OpenMpi;

impl Program for OpenMpi {
    fn record(&self, rank: u32) -> Option<Record> {
        runtime().directory.record_of(ProcessName { rank, ..runtime().engine.record().name }).ok()
    }

    /// A session may outlive `MPI_Finalize`.
    fn is_finalizing(&self) -> bool {
        finalize::has_begun() && !pml::has_session_communicators()
    }
}

/// Follows the modex, and the choice of the PML.
pub(crate) fn start() {
    let engine = &runtime().engine;
    if engine.monitor().is_some() {
        return;
    }
    let monitor = engine.start_monitor(job_size(), Box::new(OpenMpi), pml::is_serving());
    if monitor.is_profiled() {
        PATIENCE.store(PATIENCE_FOR_PROFILE, Ordering::Relaxed);
        // SAFETY: the callback lasts as long as the process.
        unsafe { opal_progress_register_lp(Some(watch_for_finalize)) };
    }
    if monitor.is_profiled() || engine.settings().report() {
        version::record_before_abort();
    }
}

/// Nothing tells a component when `MPI_Finalize` begins, but Open MPI polls while it waits there.
extern "C" fn watch_for_finalize() -> c_int {
    let monitor = runtime_if_started().and_then(|runtime| runtime.engine.monitor());
    monitor.filter(|_| OpenMpi.is_finalizing()).inspect(|monitor| monitor.note_finalizing());
    0
}

/// Counts a blocking call's polls, and shows the wait once they are many.
pub(crate) struct Watch {
    polls_left: u32,
    needs_all: bool,
    waiter: Option<Waiter>,
}

impl Watch {
    #[inline(always)]
    pub(crate) fn new(needs_all: bool) -> Self {
        Self { polls_left: PATIENCE.load(Ordering::Relaxed), needs_all, waiter: None }
    }

    /// Follows a poll in vain. `describe` lists what the wait needs. No lane may be locked.
    #[inline(always)]
    pub(crate) fn tick(&mut self, describe: impl FnOnce(&mut Vec<Need>)) {
        // SAFETY: it is a plain flag.
        let weight = if unsafe { opal_progress_yield_when_idle } { YIELDING_POLL } else { 1 };
        match self.polls_left.checked_sub(weight) {
            Some(left) => self.polls_left = left,
            None => self.show(false, describe),
        }
    }

    /// If the thread `will_sleep`, this is its last chance to describe the wait.
    #[cold]
    pub(crate) fn show(&mut self, will_sleep: bool, describe: impl FnOnce(&mut Vec<Need>)) {
        let (Some(monitor), now) = (runtime().engine.monitor(), Instant::now()) else { return };
        let terms = Terms { device: 0, needs_all: self.needs_all, has_way_out: uses_threads() };
        let waiter = self.waiter.get_or_insert_with(|| monitor.begin_wait(now, terms));
        if will_sleep || waiter.is_due(now) {
            waiter.look(now, describe);
        }
        self.polls_left = PATIENCE_FOR_PROFILE;
    }
}
