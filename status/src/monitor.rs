//! One rank's end of it all: it keeps the waits, and answers requests.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{env, process};

use antidote::{Mutex, RwLock};
use bytelane_modex::{ProcessName, spawn_background};
use serde::Serialize;

use crate::notice::Notices;
use crate::socket::{Call, Request};
use crate::waits::Waits;
use crate::{
    Deed, Flow, Identity, Need, Peer, Queues, Ranks, Snapshot, State, Terms, Usage, Waiter, cbor,
    recorder,
};

/// A caller says what it wants at once.
const LONGEST_REQUEST: Duration = Duration::from_secs(5);

/// Leaves `bytelane status` time to choose a rank, and to print, within three seconds.
const TIME_FOR_STATUS: Duration = Duration::from_millis(2000);

/// The bytes of a reply, or `Gone`. If the sender is dropped, the rank is taken to be stopped.
pub type Reply = Receiver<Result<Vec<u8>, State>>;

/// What a [`Monitor`] needs of its rank. Any thread may call.
pub trait Engine: Send + Sync {
    /// Has the devices take in what has arrived, and wakes their owners.
    fn queues(&self, suspects: &Ranks) -> Queues;

    /// Whether the program has called `MPI_Finalize`.
    fn is_finalizing(&self) -> bool;

    /// Sends a request over the job's network, for that rank's [`Monitor::answer`].
    fn ask(&self, rank: u32, request: Vec<u8>) -> Reply;

    /// The name of a rank's host.
    fn host_of(&self, rank: u32) -> Option<String>;

    /// What the devices have done so far.
    fn usage(&self) -> (Usage, Vec<Flow>);

    /// The lines that the `report` setting prints.
    fn report(&self) -> Vec<String>;
}

/// The settings that concern a [`Monitor`].
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// How long a wait may stand still before the job is looked into.
    pub stall_notice: Option<Duration>,
    /// The folder for the rank's profile.
    pub profile: Option<PathBuf>,
    /// Whether the report is wanted, and so must be printed if the job ends early.
    pub report: bool,
    /// The rank's waits cannot be seen.
    pub is_opaque: bool,
}

/// One for each rank.
pub struct Monitor {
    pub(crate) identity: Identity,
    pub(crate) options: Options,
    pub(crate) waits: Arc<Waits>,
    pub(crate) notices: Mutex<Notices>,
    pub(crate) started: Instant,
    /// Nothing once it is closed.
    engine: RwLock<Option<Box<dyn Engine>>>,
    finalizing: OnceLock<Mutex<Waiter>>,
}

impl Monitor {
    /// For the thread that joins the job. `start_timing` asks for a call of [`keep_time`](Self::keep_time).
    pub fn start(
        (name, size, host): (ProcessName, u32, String),
        options: Options,
        engine: Box<dyn Engine>,
        start_timing: Box<dyn Fn() + Send + Sync>,
    ) -> Arc<Self> {
        let program = env::current_exe().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy().into();
        let monitor = Arc::new(Self {
            identity: Identity {
                job: name.job,
                rank: name.rank,
                size,
                host,
                pid: process::id(),
                program,
            },
            waits: Arc::new(Waits::new(options.profile.is_some(), start_timing)),
            options,
            notices: Mutex::default(),
            started: Instant::now(),
            engine: RwLock::new(Some(engine)),
            finalizing: OnceLock::new(),
        });
        recorder::add(&monitor);
        monitor
    }

    /// Writes the profile, and lets go of the engine.
    pub fn close(&self) {
        recorder::remove(self);
        self.engine.write().take();
    }

    pub(crate) fn with_engine<T>(&self, work: impl FnOnce(&dyn Engine) -> T) -> Option<T> {
        self.engine.read().as_deref().map(work)
    }

    /// Whether a profile is kept, for which even short waits are worth telling of.
    pub fn is_profiled(&self) -> bool {
        self.options.profile.is_some()
    }

    /// For a wait of the calling thread, which it must then [describe](Waiter::look).
    pub fn begin_wait(&self, began: Instant, terms: Terms) -> Waiter {
        self.waits.begin(began, terms, self.waits.is_main_thread())
    }

    /// From the first call on, the rank waits in `MPI_Finalize`, where it makes no other call.
    pub fn note_finalizing(&self) {
        let begin = || Mutex::new(self.waits.begin(Instant::now(), Terms::default(), true));
        let describe = |needs: &mut Vec<_>| needs.push(Need::new(Deed::Finalize, Peer::Any));
        self.finalizing.get_or_init(begin).lock().look(Instant::now(), describe);
    }

    /// Answers a caller of the rank's [socket](crate::listen), on a thread of its own.
    pub fn serve(self: &Arc<Self>, connection: OwnedFd) {
        let Ok(call) = Call::new(connection) else { return };
        self.in_background(move |monitor| {
            let request = call.read(Instant::now() + LONGEST_REQUEST).unwrap_or_default();
            _ = call.say(&monitor.answer(&request));
        });
    }

    /// The reply to a request, which is empty if there is none. It may take seconds.
    pub fn answer(self: &Arc<Self>, request: &[u8]) -> Vec<u8> {
        fn reply(value: Option<impl Serialize>) -> Vec<u8> {
            value.map(|value| cbor::encode(&value)).unwrap_or_default()
        }
        match cbor::decode(request) {
            Some(Request::Identity) => reply(Some(&self.identity)),
            Some(Request::Snapshot(suspects)) => reply(self.snapshot(&suspects)),
            Some(Request::Gather { ranks, suspects, limit }) => {
                let ranks = ranks.iter().take_while(|&rank| rank < self.identity.size);
                reply(Some(self.gather(
                    ranks.collect(),
                    &suspects,
                    Instant::now() + limit.min(LONGEST_REQUEST),
                )))
            }
            Some(Request::Status) => reply(Some(self.status(TIME_FOR_STATUS))),
            Some(Request::Stalled { is_last }) => {
                self.hear_of_stall(is_last);
                reply(Some(true))
            }
            None => Vec::new(),
        }
    }

    pub(crate) fn snapshot(&self, suspects: &Ranks) -> Option<Snapshot> {
        if self.with_engine(|engine| engine.is_finalizing())? {
            self.note_finalizing();
        }
        let (waits, seconds_since_wait) = self.waits.list();
        let queues = Queues {
            is_opaque: self.options.is_opaque,
            ..self.with_engine(|it| it.queues(suspects))?
        };
        let state = if waits.is_empty() { State::Computing } else { State::Waiting };
        Some(Snapshot { identity: self.identity.clone(), state, seconds_since_wait, waits, queues })
    }

    /// If no thread can start, the work is dropped, and whoever waits for it gives up in time.
    pub fn in_background(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let monitor = self.clone();
        _ = spawn_background("bytelane-status", move || work(&monitor));
    }
}
