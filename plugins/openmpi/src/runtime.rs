//! The component's state in a running MPI process.

use std::ffi::CString;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::time::Duration;
use std::{process, ptr, thread};

use antidote::Mutex;
use bytelane::modex::{Modex, ProcessName, Record};
use bytelane::raw::{Engine, default_devices};
use bytelane::{Address, Error, Peer, Result, Settings};

use crate::directory::Directory;
use crate::lane::Lane;
use crate::lock::Lock;
use crate::modex::{OpenMpiModex, job_size};
use crate::opal::*;
use crate::{log, pml};

/// When a rank dies, the launcher gets this long to report it before the survivors speak too.
pub(crate) const LAUNCHERS_HEAD_START: Duration = Duration::from_millis(500);

/// Relaxed throughout: `MPI_Init` and `MPI_Finalize` are ordered with every other MPI call, and with
/// the monitor's threads by its lock.
static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(ptr::null_mut());

pub(crate) struct Runtime {
    lanes: Box<[OnceLock<Lock<Lane>>]>,
    pub(crate) engine: Engine,
    pub(crate) directory: Directory,
    /// ob1's handler, and the module that it was registered with.
    pub(crate) error_handler: Mutex<(mca_btl_base_module_error_cb_fn_t, usize)>,
}

/// For the functions that Open MPI calls between the BTL's init and its close.
#[inline(always)]
pub(crate) fn runtime() -> &'static Runtime {
    runtime_if_started().expect("the BTL has started")
}

#[inline(always)]
pub(crate) fn runtime_if_started() -> Option<&'static Runtime> {
    // SAFETY: the pointer is null or from a box, which `stop` frees only after the last such call.
    unsafe { RUNTIME.load(Ordering::Relaxed).as_ref() }
}

impl Runtime {
    /// # Safety
    /// Unless Open MPI uses threads, only one thread at a time may be in the component.
    pub(crate) unsafe fn start(settings: Settings, threaded: bool) -> Result<&'static Self> {
        // SAFETY: Open MPI fills this in before it starts components.
        let local_ranks: u32 = unsafe { opal_process_info.num_local_peers + 1 } as _;
        // SAFETY: only the component's init calls this.
        unsafe { crate::topology::share(&settings, local_ranks) };
        let devices = default_devices(&settings, threaded, local_ranks);
        // Open MPI's own copies do, so programs hand it memory that kernels are still using.
        let engine = Engine::builder(OpenMpiModex.name(), settings).follow_default_stream();
        let engine = engine.devices(devices).local_ranks(local_ranks).start()?;
        // SAFETY: peers name only the buffers and windows that Open MPI has told them about.
        unsafe { engine.expose_address_space() };
        let started = Self {
            lanes: (0..devices).map(|_| OnceLock::new()).collect(),
            directory: Directory::open(engine.clone(), job_size() > local_ranks)?,
            engine,
            error_handler: Mutex::default(),
        };
        RUNTIME.store(Box::into_raw(Box::new(started)), Ordering::Relaxed);
        Ok(runtime())
    }

    /// # Safety
    /// Nothing may use the runtime afterwards.
    pub(crate) unsafe fn stop() {
        // First, since its threads use the runtime.
        runtime_if_started().and_then(|it| it.engine.monitor()).inspect(|monitor| monitor.close());
        let running = RUNTIME.swap(ptr::null_mut(), Ordering::Relaxed);
        if running.is_null() {
            return;
        }
        // SAFETY: the pointer is from a box, and nothing else uses it.
        let running = unsafe { Box::from_raw(running) };
        // A peer from another job can still be waiting for an acknowledgement.
        while !running.open_lanes().fold(true, |all, lane| all & lane.lock().wind_down()) {
            thread::yield_now();
        }
        if running.engine.settings().report() {
            pml::report();
            for report in running.engine.report() {
                log::print_line(&report.line(&running.directory.host_of(report.peer.process)));
            }
            running
                .engine
                .counters()
                .iter()
                .for_each(|counters| log::print_line(&counters.to_string()));
        }
    }

    pub(crate) fn lane_count(&self) -> usize {
        self.lanes.len()
    }

    /// Nothing if there are several, or it has yet to be used.
    #[inline(always)]
    pub(crate) fn only_lane(&self) -> Option<&Lock<Lane>> {
        if let [lane] = &*self.lanes { lane.get() } else { None }
    }

    #[inline(always)]
    pub(crate) fn lane(&self, index: usize) -> &Lock<Lane> {
        self.lanes[index].get_or_init(|| {
            let device = self.engine.device(index as u16).unwrap_or_else(|error| self.fail(&error));
            // SAFETY: `start`'s caller vouches for the threads, and no guard spans a callback.
            unsafe { Lock::new(Lane::new(device)) }
        })
    }

    /// Connects a lane to one of a process's devices: `key` modulo their number.
    pub(crate) fn connect(
        &self,
        lane: usize,
        name: ProcessName,
        key: u32,
    ) -> Result<(Peer, Record)> {
        let connect = |record: Record| {
            let address = Address::new(&record, (key % u32::from(record.devices.max(1))) as u16)?;
            Ok((self.lane(lane).lock().device.connect(&address)?, record))
        };
        match connect(self.directory.record_of(name)?) {
            Err(Error::Unreachable { .. }) => connect(self.directory.meet_on_network(name)?),
            connected => connected,
        }
    }

    /// The lanes that this process or a peer has started to use.
    #[inline(always)]
    pub(crate) fn open_lanes(&self) -> impl Iterator<Item = &Lock<Lane>> {
        self.lanes.iter().enumerate().filter_map(|(index, lane)| {
            lane.get().or_else(|| self.engine.is_open(index as u16).then(|| self.lane(index)))
        })
    }

    /// Deals the lanes out to threads in turn.
    pub(crate) fn this_threads_lane(&self) -> usize {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        NUMBER.with(|number| number % self.lanes.len())
    }

    /// Ends the job, unless the launcher does so first for a rank that has exited.
    #[cold]
    pub(crate) fn fail(&self, error: &Error) -> ! {
        if matches!(error, Error::PeerLost { .. }) {
            thread::sleep(LAUNCHERS_HEAD_START);
        }
        self.tell("cannot go on:", error);
        if error.is_peer_exit() {
            thread::sleep(self.launchers_time());
        }
        self.abort()
    }

    pub(crate) fn tell(&self, plight: &str, error: &Error) {
        let own = self.engine.record();
        log::say(&format!("rank {} on {} {plight} {error}", own.name.rank, own.host));
    }

    /// How long the launcher has to end the job after a rank has exited.
    pub(crate) fn launchers_time(&self) -> Duration {
        Some(self.engine.settings().peer_timeout())
            .filter(|it| !it.is_zero())
            .unwrap_or(Duration::MAX)
    }

    /// Ends the job, through ob1 if that runs.
    pub(crate) fn abort(&self) -> ! {
        let (handler, module) = *self.error_handler.lock();
        if let Some(handler) = handler {
            // ob1 uses this as a format string.
            let info = CString::from(c"bytelane reported a fatal error").into_raw();
            // SAFETY: the module and the text stay valid, and the process may be null.
            unsafe {
                handler(module as _, MCA_BTL_ERROR_FLAGS_FATAL as i32, ptr::null_mut(), info)
            };
        }
        // SAFETY: it takes a null communicator for the whole job.
        unsafe { ompi_mpi_abort(ptr::null_mut(), 1) };
        process::abort()
    }
}
