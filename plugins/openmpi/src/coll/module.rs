//! The module, and what it keeps for a communicator: its group in the engine, and the functions below.

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_int;
use std::hint::black_box;
use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};
use std::{ptr, thread};

use bytelane::raw::{Collective, Device, Group, Runtime};
use bytelane::{Error, Peer};
use bytelane_status::{Deed, Need};

use super::{moves, reductions};
use crate::monitoring::Watch;
use crate::opal::*;
use crate::pml::Communicator;
use crate::runtime::runtime;
use crate::{finalize, log, object};

/// They take a few microseconds. After a longer wait, the cost of a future hardly shows.
const LOOKS_BEFORE_POLLING: u32 = 128;

/// One poll in so many is Open MPI's own, which serves messages, windows and other collectives.
const POLLS_PER_PROGRESS: u32 = 128;

/// So is one for so many calls, since a rank that always comes last never waits.
const CALLS_PER_PROGRESS: u64 = 128;

/// Of the communicators that have been freed, for the report. Relaxed: they only count.
pub(super) static CALLS: AtomicU64 = AtomicU64::new(0);
pub(super) static CALLS_ON_SLOTS: AtomicU64 = AtomicU64::new(0);

/// Lists the collectives that the component may take or hand down, each with its names in Open MPI's tables.
macro_rules! collectives {
    ($($name:ident in $file:ident: $type:ident, $function:ident, $module:ident;)*) => {
        /// Each function of a module below, with that module.
        pub(super) struct Below {
            $(pub(super) $name: ($type, *mut mca_coll_base_module_t),)*
        }

        impl Below {
            /// Nothing if one is missing.
            fn of(table: &mca_coll_base_comm_coll_t) -> Option<Self> {
                Some(Self { $($name: (Some(table.$function?), table.$module),)* })
            }
        }

        fn offer_functions(module: &mut mca_coll_base_module_t) {
            module.coll_barrier = Some(moves::barrier);
            $(module.$function = Some($file::$name);)*
        }
    };
}

collectives! {
    bcast in moves: mca_coll_base_module_bcast_fn_t, coll_bcast, coll_bcast_module;
    allgather in moves: mca_coll_base_module_allgather_fn_t, coll_allgather, coll_allgather_module;
    allgatherv in moves: mca_coll_base_module_allgatherv_fn_t, coll_allgatherv, coll_allgatherv_module;
    alltoall in moves: mca_coll_base_module_alltoall_fn_t, coll_alltoall, coll_alltoall_module;
    reduce in reductions: mca_coll_base_module_reduce_fn_t, coll_reduce, coll_reduce_module;
    allreduce in reductions: mca_coll_base_module_allreduce_fn_t, coll_allreduce, coll_allreduce_module;
    reduce_scatter in reductions:
        mca_coll_base_module_reduce_scatter_fn_t, coll_reduce_scatter, coll_reduce_scatter_module;
    reduce_scatter_block in reductions: mca_coll_base_module_reduce_scatter_block_fn_t,
        coll_reduce_scatter_block, coll_reduce_scatter_block_module;
}

/// Makes the call on the module below.
macro_rules! hand_down {
    ($module:ident.$name:ident($($argument:expr),*)) => {{
        let (function, below) = $module.below().$name;
        function.expect("it was there")($($argument,)* below)
    }};
}
pub(super) use hand_down;

/// What a communicator keeps for the component, from when that is enabled.
pub(crate) struct Collectives {
    /// The communicator keeps those modules until it is freed.
    below: Below,
    /// MPI lets only one thread at a time call a communicator's collectives.
    state: UnsafeCell<State>,
}

struct State {
    group: Group,
    calls: u64,
    calls_on_slots: u64,
}

impl Drop for State {
    fn drop(&mut self) {
        CALLS.fetch_add(self.calls, Ordering::Relaxed);
        CALLS_ON_SLOTS.fetch_add(self.calls_on_slots, Ordering::Relaxed);
    }
}

/// One serves all communicators, so it costs them no memory. It keeps a reference to itself.
///
/// # Safety
/// `comm` must be live.
pub(super) unsafe fn retained(comm: *mut ompi_communicator_t) -> *mut mca_coll_base_module_t {
    static ADDRESS: OnceLock<usize> = OnceLock::new();
    let module = *ADDRESS.get_or_init(|| {
        let mut module =
            mca_coll_base_module_t { coll_module_enable: Some(enable), ..Default::default() };
        offer_functions(&mut module);
        // SAFETY: the caller's promise. A debugging build has more fields here, the same in all objects.
        module.super_ = unsafe { comm.cast::<opal_object_t>().read() };
        module.super_.obj_class = &raw mut mca_coll_base_module_t_class;
        module.super_.obj_reference_count = 1;
        Box::into_raw(Box::new(module)) as usize
    }) as *mut mca_coll_base_module_t;
    // SAFETY: it is never freed.
    unsafe { object::retain(module.cast()) };
    module
}

/// The modules of lower priority have filled the communicator's table.
unsafe extern "C" fn enable(
    _: *mut mca_coll_base_module_t,
    comm: *mut ompi_communicator_t,
) -> c_int {
    // SAFETY: Open MPI adds a communicator to the PML first.
    let (communicator, table) = unsafe { (Communicator::of(comm), &*(*comm).c_coll) };
    let Some(below) = Below::of(table) else { return OPAL_ERR_NOT_SUPPORTED };
    let (context, size) = (communicator.context, communicator.size() as u32);
    let group = Group::new(&runtime().engine, context, communicator.rank, size);
    // That is `MPI_COMM_WORLD`'s.
    let group = if context == 0 { group.long_lived() } else { group };
    let state = State { group, calls: 0, calls_on_slots: 0 }.into();
    communicator.collectives.get_or_init(|| Collectives { below, state }.into());
    OPAL_SUCCESS
}

/// The component's view of a communicator, during a call.
#[derive(Clone, Copy)]
pub(super) struct Module<'a> {
    pub(super) communicator: &'a Communicator,
    collectives: &'a Collectives,
}

impl<'a> Module<'a> {
    /// # Safety
    /// Open MPI must be calling one of the module's functions on `comm`, during `'a`.
    #[inline(always)]
    pub(super) unsafe fn of(comm: *mut ompi_communicator_t) -> Self {
        // SAFETY: the caller's promise.
        let communicator = unsafe { Communicator::of(comm) };
        Self { communicator, collectives: communicator.collectives.get().expect("it was enabled") }
    }

    pub(super) fn below(self) -> &'a Below {
        &self.collectives.below
    }

    /// How many hosts the ranks are on, once they all know.
    #[inline(always)]
    pub(super) fn hosts(self) -> Option<usize> {
        // SAFETY: only this call uses it.
        unsafe { (*self.collectives.state.get()).group.hosts() }
    }

    /// Runs a collective to its end. The error is MPI's code.
    ///
    /// # Safety
    /// The memory must be as [`Group::run`] asks, until this returns.
    #[inline(always)]
    pub(super) unsafe fn run(self, call: &Collective<'_>) -> Result<usize, c_int> {
        // SAFETY: only this call uses it.
        let state = unsafe { &mut *self.collectives.state.get() };
        state.calls += 1;
        state.calls_on_slots += u64::from(state.group.has_slots());
        // SAFETY: the caller's promise, no lane is locked, and the flag is a plain one.
        unsafe {
            if state.calls.is_multiple_of(CALLS_PER_PROGRESS) {
                opal_progress();
            }
            let patience = if opal_progress_yield_when_idle { 0 } else { LOOKS_BEFORE_POLLING };
            let result = state.group.try_run(self.communicator, (call, 0), patience);
            result.map_or_else(|| self.run_slowly(&mut state.group, &black_box(*call)), Ok)
        }
    }

    #[inline(never)]
    unsafe fn run_slowly(self, group: &mut Group, call: &Collective<'_>) -> Result<usize, c_int> {
        let waiting = Waiting { communicator: self.communicator, awaited: Cell::new(None) };
        // SAFETY: as for `run`, and it is polled to its end.
        wait(unsafe { group.run(&waiting, call, 0) }, &waiting)
            .map_err(|error| refuse(call, &error))
    }
}

impl Runtime for Communicator {
    #[inline]
    fn with_device<T>(&self, work: impl FnOnce(&mut Device) -> T) -> T {
        work(&mut self.lane().lock().device)
    }

    #[inline]
    fn peer(&self, rank: u32) -> bytelane::Result<Peer> {
        Ok(self.peer(rank))
    }
}

/// A communicator, during a call that may have to wait.
struct Waiting<'a> {
    communicator: &'a Communicator,
    awaited: Cell<Option<(Deed, u32)>>,
}

impl Runtime for Waiting<'_> {
    #[inline]
    fn with_device<T>(&self, work: impl FnOnce(&mut Device) -> T) -> T {
        self.communicator.with_device(work)
    }

    #[inline]
    fn peer(&self, rank: u32) -> bytelane::Result<Peer> {
        Ok(self.communicator.peer(rank))
    }

    fn note_wait(&self, collective: Deed, rank: u32) {
        self.awaited.set(Some((collective, rank)));
    }
}

impl Waiting<'_> {
    fn need(&self) -> Option<Need> {
        let (collective, rank) = self.awaited.take()?;
        self.note_wait(collective.clone(), rank);
        let need = Need::new(collective, self.communicator.status_peer(rank));
        Some(Need { communicator: Some(self.communicator.describe()), ..need })
    }
}

#[inline(always)]
fn wait<T>(collective: impl Future<Output = T>, waiting: &Waiting<'_>) -> T {
    let (mut collective, mut polls, mut watch) = (pin!(collective), 0u32, Watch::new(true));
    loop {
        if let Poll::Ready(result) =
            collective.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            return result;
        }
        polls = polls.wrapping_add(1);
        watch.tick(|needs| needs.extend(waiting.need()));
        // SAFETY: the flag is a plain one, and no lane is locked between polls.
        unsafe {
            if opal_progress_yield_when_idle || polls.is_multiple_of(POLLS_PER_PROGRESS) {
                opal_progress();
                // Open MPI would put all but one of the waiting threads to sleep.
                (object::uses_threads() && !opal_progress_yield_when_idle).then(thread::yield_now);
            }
        }
    }
}

/// A lost peer ends the job, as it does in a send. The communicator's handler gets any other error.
#[cold]
fn refuse(call: &Collective<'_>, error: &Error) -> c_int {
    if matches!(error, Error::PeerLost { .. } | Error::PeerLeft { .. }) && !finalize::has_begun() {
        runtime().fail(error);
    }
    log::say(&format!("{} has failed on {}: {error}", call.name(), runtime().engine.record().name));
    MPI_ERR_OTHER as c_int
}

/// MPI's code for a result.
#[inline(always)]
pub(super) fn code(call: impl FnOnce() -> Result<(), c_int>) -> c_int {
    call().err().unwrap_or(OPAL_SUCCESS)
}

/// MPI's mark for a buffer that is the call's other one.
pub(super) const IN_PLACE: *const std::ffi::c_void = ptr::without_provenance(1);
