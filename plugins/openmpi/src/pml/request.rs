//! A send or receive as Open MPI holds it, from its making until the program and the engine are both
//! done with it. Either may be the first.

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::{AtomicI32, Ordering};

use bytelane::Error;
use bytelane::modex::ProcessName;
use bytelane::raw::{self, Completion, Memory, Pending, Started, Status};

use super::communicator::Communicator;
use super::completion::{self, COMPLETED, PENDING};
use super::{receive, send};
use crate::datatype::{Buffer, Packed, bytes_of, room_for};
use crate::lane::Lane;
use crate::lock::{Guard, Lock};
use crate::opal::*;
use crate::runtime::runtime;
use crate::{finalize, object};

/// Set in the context of a request's completion. The other bits are the request's address.
const MARK: u64 = 2;

/// So many are kept for reuse, in each lane.
const MOST_FREE: usize = 4096;

pub(crate) fn owns(context: u64) -> bool {
    context & 3 == MARK
}

/// The arguments of a send or a receive.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) buffer: Buffer,
    pub(super) comm: *mut ompi_communicator_t,
    /// The destination, or the source.
    pub(super) rank: c_int,
    pub(super) tag: c_int,
    /// None for a receive.
    pub(super) mode: Option<mca_pml_base_send_mode_t>,
}

impl Call {
    /// A copy to hand to a slow path, so that the fast path can keep the original in registers.
    #[inline(always)]
    pub(super) fn spill(&self) -> Self {
        std::hint::black_box(*self)
    }

    #[inline(always)]
    pub(super) fn communicator(&self) -> &Communicator {
        // SAFETY: a call is used only while Open MPI is making it, or a request retains its objects.
        unsafe { Communicator::of(self.comm) }
    }
}

/// Where the engine finds or leaves the bytes.
#[derive(Default)]
pub(super) enum Staging {
    #[default]
    InPlace,
    Packed(Packed),
    /// In the space that the program has attached for buffered sends.
    Attached(*mut c_void),
}

#[repr(C)]
struct Fields {
    /// Open MPI holds a pointer to this. Its communicator is retained.
    ompi: ompi_request_t,
    /// One for the program until it frees the request, and one for each start until it has ended.
    holders: AtomicI32,
    lane: &'static Lock<Lane>,
    /// The engine's name for the last start. The lane's lock guards it.
    started: Option<raw::Request>,
    staging: Staging,
    /// If it is needed for another start or for unpacking. Its datatype is retained.
    kept: Option<Call>,
}

/// Requests that nobody holds, with nothing kept or staged.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "they are reused where they lie")]
pub(crate) struct FreeRequests(Vec<Box<Fields>>);

/// A pointer, since Open MPI changes a request too. Each method needs its caller to be a holder.
#[derive(Clone, Copy)]
pub(super) struct Request(NonNull<Fields>);

impl Request {
    /// An active request, which the program and the engine hold. `lane` is that of the communicator.
    ///
    /// # Safety
    /// Open MPI must be making the call.
    #[inline(always)]
    pub(super) unsafe fn new(lane: &mut Guard<'static, Lane>, call: &Call) -> Self {
        let mut fields =
            lane.free_requests.0.pop().unwrap_or_else(|| Fields::new(Guard::lock_of(lane)));
        fields.holders = AtomicI32::new(2);
        (fields.ompi.req_persistent, fields.ompi.req_mpi_object.comm) = (false, call.comm);
        fields.ompi.req_complete_cb = None;
        let request = Self(Box::leak(fields).into());
        // SAFETY: the caller's promise.
        unsafe {
            object::retain(call.comm.cast());
            request.activate(call);
        }
        request
    }

    /// # Safety
    /// It must be one of ours.
    #[inline(always)]
    pub(super) unsafe fn from_ompi(request: *mut ompi_request_t) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { NonNull::new_unchecked(request.cast()) })
    }

    #[inline(always)]
    pub(super) fn ompi(self) -> *mut ompi_request_t {
        self.0.as_ptr().cast()
    }

    #[inline(always)]
    pub(super) fn context(self) -> u64 {
        self.0.as_ptr() as u64 | MARK
    }

    #[inline(always)]
    pub(super) unsafe fn lane(self) -> &'static Lock<Lane> {
        // SAFETY: it is held, and this never changes.
        unsafe { (*self.0.as_ptr()).lane }
    }

    /// What its last start still needs. No lane may be locked.
    pub(super) unsafe fn pending(self) -> Option<Pending> {
        // SAFETY: it is held, and the lane's lock guards the name.
        unsafe {
            let mut lane = self.lane().lock();
            (*self.0.as_ptr()).started.map(|name| lane.device.pending(name))
        }
    }

    pub(super) unsafe fn is_persistent(self) -> bool {
        // SAFETY: it is held.
        unsafe { (*self.ompi()).req_persistent }
    }

    /// Whether Open MPI will run code of its own when it is complete.
    unsafe fn has_callback(self) -> bool {
        // SAFETY: it is held.
        unsafe { (*self.ompi()).req_complete_cb.is_some() }
    }

    /// Makes it pending, with the status of a send, or of a receive that has no message.
    #[inline(always)]
    unsafe fn activate(self, call: &Call) {
        let (source, tag, len) = match call.mode {
            // osc/pt2pt reads these.
            Some(_) => (call.communicator().rank as c_int, call.tag, call.buffer.len),
            None => (MPI_ANY_SOURCE, MPI_ANY_TAG, 0),
        };
        // SAFETY: it is new or complete, so nobody else uses it.
        let ompi = unsafe { &mut *self.ompi() };
        (ompi.req_state, ompi.req_complete) = (OMPI_REQUEST_ACTIVE, PENDING);
        ompi.req_status = ompi_status_public_t {
            MPI_SOURCE: source,
            MPI_TAG: tag,
            _ucount: len,
            ..Default::default()
        };
    }

    /// Nobody else may be using it.
    unsafe fn keep(self, call: &Call) {
        // SAFETY: the caller's promise, and the datatype is live during the call.
        unsafe {
            (*self.0.as_ptr()).kept.get_or_insert_with(|| {
                call.buffer.derived_datatype().inspect(|&datatype| object::retain(datatype));
                *call
            });
        }
    }

    /// # Safety
    /// It must be active, and not yet known to the engine.
    pub(super) unsafe fn stage(self, staging: Staging) {
        // SAFETY: the caller's promise.
        unsafe { (*self.0.as_ptr()).staging = staging };
    }

    /// Gives it room for its buffer's packed bytes. The error is MPI's code.
    ///
    /// # Safety
    /// As for [`stage`](Self::stage).
    pub(super) unsafe fn stage_packed(self, call: &Call) -> Result<Memory, c_int> {
        // SAFETY: the caller's promise.
        unsafe {
            let mut room = room_for(call.buffer.len)?;
            if call.mode.is_none() {
                self.keep(call);
            }
            let bytes = bytes_of(&mut room);
            self.stage(Staging::Packed(room));
            Ok(Memory::on_host(bytes))
        }
    }

    /// Takes the engine's answer to a start, and unlocks the lane.
    ///
    /// # Safety
    /// It must be active, and the lane have stayed locked since the start.
    #[inline(always)]
    pub(super) unsafe fn note(self, started: Started, lane: Guard<'_, Lane>) {
        // SAFETY: the caller's promise.
        unsafe {
            match started {
                Started::Pending(name) => (*self.0.as_ptr()).started = Some(name),
                Started::Done(Completion { result, status, .. }) => {
                    // An earlier message may wait to be unpacked, and the program take this as news of it.
                    finish_without_callbacks(lane);
                    self.end(result, status);
                }
            }
        }
    }

    /// Completes a start. `status` is that of a receive's message.
    ///
    /// # Safety
    /// It must be active, the engine done with its memory, and no lane locked.
    #[inline(always)]
    pub(super) unsafe fn end(self, result: bytelane::Result<u64>, status: Option<Status>) {
        let fields = self.0.as_ptr();
        // SAFETY: the caller's promise. Until it is signalled, nobody else reads the status.
        unsafe {
            let outcome = &mut (*fields).ompi.req_status;
            if let Some(Status { envelope, len, .. }) = status {
                (outcome.MPI_SOURCE, outcome.MPI_TAG) = (envelope.source as c_int, envelope.tag);
                outcome._ucount = len;
            }
            if let Err(error) = result {
                note_error(outcome, error, status.is_none());
            }
            if !matches!((*fields).staging, Staging::InPlace) {
                self.unstage();
            }
            completion::signal(self.ompi());
            self.let_go();
        }
    }

    /// Completes a start that could not be made.
    ///
    /// # Safety
    /// As for [`end`](Self::end).
    #[cold]
    pub(super) unsafe fn refuse(self, code: c_int) {
        // SAFETY: the caller's promise.
        unsafe {
            (*self.ompi()).req_status.MPI_ERROR = code;
            self.end(Ok(0), None);
        }
    }

    #[inline(never)]
    unsafe fn unstage(self) {
        let fields = self.0.as_ptr();
        // SAFETY: the engine is done with the staged bytes, and has filled as many as the status says.
        unsafe {
            match (std::mem::take(&mut (*fields).staging), (*fields).kept) {
                (Staging::Packed(mut packed), Some(Call { buffer, mode: None, .. })) => {
                    buffer.unpack(packed.as_mut_ptr().cast(), (*fields).ompi.req_status._ucount);
                }
                (Staging::Attached(space), _) => _ = mca_pml_base_bsend_request_free(space),
                _ => {}
            }
        }
    }

    /// # Safety
    /// The caller is no holder afterwards. No lane may be locked.
    #[inline(always)]
    pub(super) unsafe fn let_go(self) {
        // SAFETY: the caller's promise. The last holder has the box to itself.
        unsafe {
            let holders = &(*self.0.as_ptr()).holders;
            // Acquire: pairs with the other holder's `add`. Only a holder can add another.
            if holders.load(Ordering::Acquire) != 1 && object::add(holders, -1) != 0 {
                return;
            }
            let mut fields = Box::from_raw(self.0.as_ptr());
            if fields.kept.is_some() {
                fields.forget_call();
            }
            let (comm, mut lane) = (fields.ompi.req_mpi_object.comm, fields.lane.lock());
            if lane.free_requests.0.len() < MOST_FREE {
                lane.free_requests.0.push(fields);
            }
            drop(lane);
            object::release(comm.cast());
        }
    }
}

impl Fields {
    #[cold]
    fn new(lane: &'static Lock<Lane>) -> Box<Self> {
        let mut ompi = ompi_request_t {
            req_type: OMPI_REQUEST_PML,
            req_f_to_c_index: MPI_UNDEFINED,
            req_start: Some(start_all),
            req_free: Some(free),
            req_cancel: Some(cancel),
            ..Default::default()
        };
        let object = &mut ompi.super_.super_.super_;
        (object.obj_class, object.obj_reference_count) = (&raw mut ompi_request_t_class, 1);
        let (holders, started, staging, kept) = Default::default();
        Box::new(Self { ompi, holders, lane, started, staging, kept })
    }

    #[inline(never)]
    fn forget_call(&mut self) {
        let datatype = self.kept.take().and_then(|call| call.buffer.derived_datatype());
        // SAFETY: it was retained when the call was kept.
        datatype.inspect(|&datatype| unsafe { object::release(datatype) });
    }
}

#[cold]
fn note_error(outcome: &mut ompi_status_public_t, error: Error, is_send: bool) {
    match error {
        Error::Truncated { limit, .. } => {
            (outcome.MPI_ERROR, outcome._ucount) = (MPI_ERR_TRUNCATE as c_int, limit)
        }
        Error::Cancelled => outcome._cancelled = 1,
        error if !finalize::has_begun() => runtime().fail(&error),
        // Peers leave while this rank still polls. But a session may outlive `MPI_Finalize`.
        _ if is_send => {}
        _ => (outcome.MPI_ERROR, outcome._ucount) = (MPI_ERR_OTHER as c_int, 0),
    }
}

/// The processes that posted receives name. No lane may be locked.
pub(crate) fn awaited_senders() -> Vec<ProcessName> {
    let mut senders = Vec::new();
    for lock in runtime().open_lanes() {
        let mut lane = lock.lock();
        for (pattern, context) in lane.device.posted_receives() {
            // SAFETY: only the PML posts for the program. The engine holds the request, and that its communicator.
            let communicator = unsafe {
                Communicator::of(
                    (*Request::from_ompi((context & !MARK) as _).ompi()).req_mpi_object.comm,
                )
            };
            senders.extend(pattern.source.map(|rank| communicator.process(rank as c_int)));
        }
    }
    senders
}

/// Ends a request, with its lane unlocked meanwhile.
///
/// # Safety
/// The completion must be one that the PML [`owns`].
#[inline(always)]
pub(crate) unsafe fn finish(
    lane: Guard<'_, Lane>,
    Completion { context, result, status, .. }: Completion,
) -> Guard<'_, Lane> {
    let lock = Guard::lock_of(&lane);
    drop(lane);
    // SAFETY: the caller's promise, so the engine held this request. The lane is unlocked.
    unsafe { Request::from_ompi((context & !MARK) as _).end(result, status) };
    lock.lock()
}

/// Finishes the requests that have ended and have no callback. Open MPI may hold a lock
/// during a call that does not wait, which the callback of another request would need.
#[inline(always)]
pub(super) fn finish_without_callbacks(mut lane: Guard<'_, Lane>) {
    let is_quiet = |&Completion { context, .. }: &Completion| {
        // SAFETY: the engine holds the request until it is finished.
        owns(context) && !unsafe { Request::from_ompi((context & !MARK) as _).has_callback() }
    };
    while let Some(completion) = lane.device.take_completion(is_quiet) {
        // SAFETY: the PML owns it.
        lane = unsafe { finish_out_of_line(lane, completion) };
    }
}

/// Keeps the paths that seldom have one to finish short.
#[inline(never)]
unsafe fn finish_out_of_line(lane: Guard<'_, Lane>, completion: Completion) -> Guard<'_, Lane> {
    // SAFETY: as for `finish`.
    unsafe { finish(lane, completion) }
}

/// Makes a request, and has `start` start it. The error is MPI's code.
///
/// # Safety
/// Open MPI must be making the call, and no lane may be locked.
pub(super) unsafe fn begin(
    call: &Call,
    start: impl FnOnce(Request) -> Result<(), c_int>,
) -> Result<Request, c_int> {
    // SAFETY: the caller's promise. A start that fails leaves the request active.
    unsafe {
        let request = Request::new(&mut call.communicator().lane().lock(), call);
        start(request).map(|()| request).inspect_err(|&code| {
            request.refuse(code);
            request.let_go();
        })
    }
}

/// Gives the program a request that has begun, or returns why none has.
///
/// # Safety
/// `handle` must be writable.
#[inline(always)]
pub(super) unsafe fn hand_out(
    begun: Result<Request, c_int>,
    handle: *mut *mut ompi_request_t,
) -> c_int {
    // SAFETY: the caller's promise.
    begun.map(|request| unsafe { *handle = request.ompi() }).err().unwrap_or(OPAL_SUCCESS)
}

/// Makes a persistent request.
///
/// # Safety
/// Open MPI must be making the call, and `handle` be writable.
pub(super) unsafe fn prepare(call: Call, handle: *mut *mut ompi_request_t) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let request = Request::new(&mut call.communicator().lane().lock(), &call);
        request.keep(&call);
        let fields = &mut *request.0.as_ptr();
        (fields.holders, fields.ompi.req_persistent) = (AtomicI32::new(1), true);
        (fields.ompi.req_state, fields.ompi.req_complete) = (OMPI_REQUEST_INACTIVE, COMPLETED);
        *handle = request.ompi();
    }
    OPAL_SUCCESS
}

/// A start that fails completes its request with the error, since `MPI_Startall` ignores the result.
pub(super) unsafe extern "C" fn start_all(
    count: usize,
    requests: *mut *mut ompi_request_t,
) -> c_int {
    // SAFETY: Open MPI passes `count` requests. Those of this kind are ours, persistent and not pending.
    unsafe {
        for &request in slice::from_raw_parts(requests, count) {
            if request.is_null() || (*request).req_type != OMPI_REQUEST_PML {
                continue;
            }
            let request = Request::from_ompi(request);
            let Some(call) = (*request.0.as_ptr()).kept else { return MPI_ERR_REQUEST as c_int };
            object::add(&(*request.0.as_ptr()).holders, 1);
            request.activate(&call);
            let started = match call.mode {
                Some(_) => send::start(request, &call, false),
                None => receive::start(request, &call, None),
            };
            started.unwrap_or_else(|code| request.refuse(code));
        }
    }
    OPAL_SUCCESS
}

unsafe extern "C" fn free(handle: *mut *mut ompi_request_t) -> c_int {
    // SAFETY: Open MPI passes one of our requests, which the program gives up.
    unsafe {
        let request = handle.replace((&raw mut ompi_request_null).cast());
        let fortran_index = std::mem::replace(&mut (*request).req_f_to_c_index, MPI_UNDEFINED);
        if fortran_index != MPI_UNDEFINED {
            let table = &raw mut ompi_request_f_to_c_table;
            opal_pointer_array_set_item(table, fortran_index, ptr::null_mut());
        }
        (*request).req_state = OMPI_REQUEST_INVALID;
        Request::from_ompi(request).let_go();
    }
    OPAL_SUCCESS
}

/// The engine ignores the name of a start that has ended.
unsafe extern "C" fn cancel(request: *mut ompi_request_t, _: c_int) -> c_int {
    let fields = request.cast::<Fields>();
    // SAFETY: Open MPI passes one of our requests, which the program holds.
    unsafe {
        let mut lane = (*fields).lane.lock();
        (*fields).started.inspect(|&name| lane.device.cancel(name));
        // As on ob1, a receive is complete on return.
        finish_without_callbacks(lane);
    }
    OPAL_SUCCESS
}
