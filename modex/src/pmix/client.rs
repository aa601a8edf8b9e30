//! A safe PMIx client. Calls that wait for other ranks return a channel, so that the caller can
//! give up on them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{fmt, ptr, slice};

use super::sys;
use crate::watchdog;

/// Stands for all ranks of a job, and asks for facts about the job itself.
pub(super) const WHOLE_JOB: u32 = u32::MAX - 1;

const SUCCESS: sys::pmix_status_t = sys::PMIX_SUCCESS as _;

/// The events by which releases of PMIx say that the server has gone. Not every header has the last
/// two, `PMIX_ERR_LOST_CONNECTION` and `PMIX_ERR_LOST_CONNECTION_TO_SERVER`.
static SERVER_LOST: [sys::pmix_status_t; 3] = [sys::PMIX_ERR_UNREACH, -61, -101];

/// A status other than success.
#[derive(Clone, Copy)]
pub(super) struct Failure {
    pub(super) status: sys::pmix_status_t,
    library: &'static sys::Library,
}

/// A copy of a value that PMIx holds.
pub(super) enum Value {
    U32(u32),
    Size(u64),
    Text(String),
    Bytes(Vec<u8>),
    /// No value, or one of a type that bytelane does not use.
    Other,
}

/// The result of a call that finishes later.
pub(super) type Outcome = Result<Value, Failure>;

/// How far a get looks for its key.
#[derive(Clone, Copy)]
pub(super) enum Search {
    /// In what this node's server already holds.
    ThisNode,
    /// Wherever the rank runs. The server waits for the key for up to this many seconds.
    Everywhere { seconds: c_int },
}

/// One count on PMIx's initialisation, which an MPI library in this process may share.
pub(super) struct Client {
    library: &'static sys::Library,
    process: sys::pmix_proc_t,
}

impl Client {
    pub(super) fn init(library: &'static sys::Library) -> Result<Self, Failure> {
        let mut process = sys::pmix_proc_t::default();
        // SAFETY: `process` is writable, and the list of directives is empty.
        let status = unsafe { library.PMIx_Init(&mut process, ptr::null_mut(), 0) };
        // With no server PMIx counts itself initialised all the same, but 4.2 crashes if it is
        // then finalized.
        check(library, status).map(|()| Self { library, process })
    }

    pub(super) fn rank(&self) -> u32 {
        self.process.rank
    }

    pub(super) fn namespace(&self) -> Vec<u8> {
        let name = self.process.nspace.iter().map(|c| c.to_ne_bytes()[0]);
        name.take_while(|&byte| byte != 0).collect()
    }

    /// Puts `bytes` under `key` for all ranks, and commits them to the server.
    pub(super) fn publish(&self, key: &CStr, bytes: &[u8]) -> Result<(), Failure> {
        let mut value =
            sys::pmix_value_t { type_: sys::PMIX_BYTE_OBJECT as _, ..Default::default() };
        value.data.bo =
            sys::pmix_byte_object_t { bytes: bytes.as_ptr().cast_mut().cast(), size: bytes.len() };
        let (scope, key) = (sys::PMIX_GLOBAL as _, key.as_ptr().cast_mut());
        // SAFETY: PMIx only reads the key and the bytes, and copies them before it returns.
        check(self.library, unsafe { self.library.PMIx_Put(scope, key, &mut value) })?;
        // SAFETY: PMIx is initialised while `self` exists.
        check(self.library, unsafe { self.library.PMIx_Commit() })
    }

    /// Enters a barrier of the whole job. It moves no values: each is fetched when asked for.
    pub(super) fn fence(&self) -> Receiver<Outcome> {
        let mut directive = directive(sys::PMIX_COLLECT_DATA, sys::PMIX_BOOL);
        directive.value.data.flag = false;
        self.start(WHOLE_JOB, directive, |process, directive, call| {
            // SAFETY: each list has one element, which lives until `on_done` takes `call` back.
            unsafe { (self.library).PMIx_Fence_nb(process, 1, directive, 1, Some(on_done), call) }
        })
    }

    pub(super) fn get(&self, rank: u32, key: &'static CStr, search: Search) -> Receiver<Outcome> {
        self.start(rank, search.directive(), |process, directive, call| {
            let key = key.as_ptr().cast_mut();
            // SAFETY: the key is static and only read. The other arguments live until `on_value`
            // takes `call` back.
            unsafe { (self.library).PMIx_Get_nb(process, key, directive, 1, Some(on_value), call) }
        })
    }

    /// Has the loss of the server start the [`watchdog`].
    pub(super) fn watch_server(&self) -> Receiver<Outcome> {
        let (codes, count) = (SERVER_LOST.as_ptr().cast_mut(), SERVER_LOST.len());
        // SAFETY: the codes are static and only read, and `on_registered` takes `call` back.
        self.start(WHOLE_JOB, sys::pmix_info_t::default(), |_, _, call| unsafe {
            self.library.PMIx_Register_event_handler(
                codes,
                count,
                ptr::null_mut(),
                0,
                Some(on_server_lost),
                Some(on_registered),
                call,
            )
        })
    }

    /// Asks the server to end the whole job.
    pub(super) fn abort(&self, status: u8) {
        // SAFETY: the message is terminated, and an empty list stands for all ranks.
        unsafe { self.library.PMIx_Abort(status.into(), c"bytelane".as_ptr(), ptr::null_mut(), 0) };
    }

    pub(super) fn finalize(self) -> Result<(), Failure> {
        // SAFETY: taking `self` pairs this with exactly one initialisation.
        check(self.library, unsafe { self.library.PMIx_Finalize(ptr::null(), 0) })
    }

    /// Lends a [`Call`] to a non-blocking function, whose callback must finish it.
    fn start(
        &self,
        rank: u32,
        directive: sys::pmix_info_t,
        function: impl FnOnce(*const sys::pmix_proc_t, *const sys::pmix_info_t, *mut c_void) -> c_int,
    ) -> Receiver<Outcome> {
        let (sender, receiver) = mpsc::channel();
        let call = Box::into_raw(Box::new(Call {
            library: self.library,
            process: sys::pmix_proc_t { rank, ..self.process },
            directive,
            sender,
        }));
        // SAFETY: `call` was allocated just above.
        let (process, directive) =
            unsafe { (&raw const (*call).process, &raw const (*call).directive) };
        match function(process, directive, call.cast()) {
            SUCCESS => {}
            // SAFETY: after any other status no callback comes, so the call is still ours.
            status => unsafe { on_done(status, call.cast()) },
        }
        receiver
    }
}

/// What PMIx may read until it calls back, which can be after the caller has given up.
struct Call {
    library: &'static sys::Library,
    process: sys::pmix_proc_t,
    directive: sys::pmix_info_t,
    sender: Sender<Outcome>,
}

/// # Safety
/// PMIx must be the caller.
unsafe extern "C" fn on_server_lost(
    _handler: usize,
    _status: sys::pmix_status_t,
    _source: *const sys::pmix_proc_t,
    _info: *mut sys::pmix_info_t,
    _info_len: usize,
    _results: *mut sys::pmix_info_t,
    _results_len: usize,
    pass_on: sys::pmix_event_notification_cbfunc_fn_t,
    event: *mut c_void,
) {
    // An MPI library's handler runs on this thread too, and only after this one has returned.
    if watchdog::start(|| {}).is_err() {
        watchdog::end_process_unless_left();
    }
    if let Some(pass_on) = pass_on {
        // SAFETY: the event is PMIx's own, and the list of results is empty.
        unsafe { pass_on(SUCCESS, ptr::null_mut(), 0, None, ptr::null_mut(), event) };
    }
}

/// # Safety
/// As for [`on_value`].
unsafe extern "C" fn on_registered(status: sys::pmix_status_t, _id: usize, call: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { on_done(status, call) }
}

/// # Safety
/// As for [`on_value`].
unsafe extern "C" fn on_done(status: sys::pmix_status_t, call: *mut c_void) {
    // SAFETY: the caller's promise, and the value may be null.
    unsafe { on_value(status, ptr::null_mut(), call) }
}

/// # Safety
/// `call` comes from [`Client::start`] and is not used again. On success `value` is null or valid.
unsafe extern "C" fn on_value(
    status: sys::pmix_status_t,
    value: *mut sys::pmix_value_t,
    call: *mut c_void,
) {
    // SAFETY: the caller hands over the box.
    let call = unsafe { Box::from_raw(call.cast::<Call>()) };
    // SAFETY: the value is read only on success.
    let outcome = check(call.library, status).map(|()| unsafe { copy_value(value) });
    // Nobody listens if the caller gave up.
    let _ = call.sender.send(outcome);
}

/// # Safety
/// `value` is null, or valid with a type tag that matches its data.
unsafe fn copy_value(value: *const sys::pmix_value_t) -> Value {
    // SAFETY: each arm reads the field that the tag names, and follows no null pointer.
    unsafe {
        let Some(sys::pmix_value_t { type_, data }) = value.as_ref() else {
            return Value::Other;
        };
        match u32::from(*type_) {
            sys::PMIX_UINT32 => Value::U32(data.uint32),
            sys::PMIX_SIZE => Value::Size(data.size as u64),
            sys::PMIX_UINT64 => Value::Size(data.uint64),
            sys::PMIX_STRING if !data.string.is_null() => {
                Value::Text(CStr::from_ptr(data.string).to_string_lossy().into())
            }
            sys::PMIX_BYTE_OBJECT if data.bo.bytes.is_null() => Value::Bytes(Vec::new()),
            sys::PMIX_BYTE_OBJECT => {
                Value::Bytes(slice::from_raw_parts(data.bo.bytes.cast(), data.bo.size).to_vec())
            }
            _ => Value::Other,
        }
    }
}

impl Search {
    fn directive(self) -> sys::pmix_info_t {
        let mut info;
        match self {
            Self::ThisNode => {
                info = directive(sys::PMIX_IMMEDIATE, sys::PMIX_BOOL);
                info.value.data.flag = true;
            }
            Self::Everywhere { seconds } => {
                info = directive(sys::PMIX_TIMEOUT, sys::PMIX_INT);
                info.value.data.integer = seconds;
            }
        }
        info
    }
}

/// A directive whose value is zero. Filled by hand, as old releases lack `PMIx_Info_load`.
fn directive(key: &CStr, data_type: u32) -> sys::pmix_info_t {
    let mut info = sys::pmix_info_t::default();
    for (slot, &byte) in info.key.iter_mut().zip(key.to_bytes()) {
        *slot = byte as c_char;
    }
    info.value.type_ = data_type as _;
    info
}

fn check(library: &'static sys::Library, status: sys::pmix_status_t) -> Result<(), Failure> {
    match status {
        SUCCESS | sys::PMIX_OPERATION_SUCCEEDED => Ok(()),
        _ => Err(Failure { status, library }),
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: PMIx returns a static string for every status, known or not.
        let name = unsafe { CStr::from_ptr(self.library.PMIx_Error_string(self.status)) };
        write!(f, "{} ({})", name.to_string_lossy(), self.status)
    }
}
