//! The service thread: one per engine and normally asleep, it does what cannot wait for the
//! program. It accepts connections, notices exits, and works on devices whose owners have gone quiet.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bytelane_modex::spawn_background;

use super::process::Process;
use super::stalls;
use super::state::State;
use super::worker::{Task, Worker};
use crate::Result;
use crate::base::error::{Doing, abort_on_panic};
use crate::messaging::Verdict;
use crate::sys::handover;
use crate::sys::{Poller, wait_readable};
use crate::transport::fabric::SIDE_CHANNEL;
use crate::transport::shm::{Calls, Listener, Mail, Monitor};

const FASTEST_TICK: Duration = Duration::from_millis(1);
const SLOWEST_TICK: Duration = Duration::from_millis(16);

/// A local peer can ask for the service thread, but a remote one must wait for up to two ticks.
const SLOWEST_TICK_ON_NETWORK: Duration = Duration::from_millis(4);

/// How long a caller of the status socket waits if it cannot be accepted.
const BEFORE_RETRYING: Duration = Duration::from_millis(100);

// A token in the poller is one of these kinds, shifted, plus a device's index.
const DOORBELL: u64 = 0;
const LISTENER: u64 = 1;
const CALLS: u64 = 2;
const MAILBOX: u64 = 3;
const READINESS: u64 = 4;
const STATUS: u64 = 5;

fn token(kind: u64, device: u16) -> u64 {
    kind << 16 | u64::from(device)
}

/// Has the service thread notice a new device's file descriptors.
pub(super) fn watch(poller: &Poller, device: u16, state: &State) -> Result<()> {
    state
        .messenger
        .transports
        .readiness()
        .flatten()
        .try_for_each(|fd| watch_signal(poller, device, fd))
}

pub(super) fn watch_signal(poller: &Poller, device: u16, fd: BorrowedFd<'_>) -> Result<()> {
    poller.add(fd, token(READINESS, device))?;
    poller.report_once(fd, token(READINESS, device));
    Ok(())
}

pub(super) fn watch_status(poller: &Poller, listener: BorrowedFd<'_>) {
    _ = poller.add(listener, token(STATUS, 0));
    poller.report_once(listener, token(STATUS, 0));
}

pub(super) fn spawn(process: Arc<Process>) -> Result<JoinHandle<()>> {
    let listener = Listener::new(process.node.clone(), process.stalls.clone())?;
    let calls = Calls::new()?;
    process.poller.add(&*process.doorbell, token(DOORBELL, 0))?;
    process.poller.add(&listener, token(LISTENER, 0))?;
    process.poller.add(&calls, token(CALLS, 0))?;
    process.poller.add(process.node.mailbox(), token(MAILBOX, 0))?;
    let mut service = Service {
        process,
        listener,
        calls,
        monitor: Monitor::default(),
        mail: Vec::with_capacity(16),
        tick: FASTEST_TICK,
        next_tick: None,
        next_heartbeat: None,
        next_wait_look: None,
        next_accept: None,
        last_stall_look: Instant::now(),
    };
    // Without this thread peers would hang, which is worse than a crash.
    spawn_background("bytelane", move || abort_on_panic(|| service.run()))
        .doing("start the service thread")
}

struct Service {
    process: Arc<Process>,
    listener: Listener,
    calls: Calls,
    monitor: Monitor,
    /// Kept for its room.
    mail: Vec<Mail>,
    /// The time between looks at watched devices. It grows while they need no help.
    tick: Duration,
    next_tick: Option<Instant>,
    next_heartbeat: Option<Instant>,
    /// When the monitor next looks for waits that stand still, and when its socket is tried again.
    next_wait_look: Option<Instant>,
    next_accept: Option<Instant>,
    last_stall_look: Instant,
}

impl Service {
    fn run(&mut self) {
        handover::register_for_fences();
        // Relaxed: the doorbell's system calls order this with `Engine`'s store.
        while !self.process.stopping.load(Ordering::Relaxed) {
            let local = [
                self.calls.next_due(),
                self.monitor.next_look(),
                self.next_wait_look,
                self.next_accept,
            ];
            let next =
                [self.next_tick, self.next_heartbeat].into_iter().chain(local).flatten().min();
            let timeout = next.map(|at| at.saturating_duration_since(Instant::now()));
            wait_readable(&self.process.poller, timeout);
            let mut helped = false;
            for token in self.process.poller.ready() {
                helped |= self.handle(token >> 16, token as u16);
            }
            let node = &self.process.node;
            if self.calls.advance(node) | self.monitor.keep_time(node) {
                helped |= self.review_links();
            }
            if self.next_tick.is_some_and(|at| at <= Instant::now()) {
                helped |= self.look_round();
                self.look_for_stalls();
                let slowest =
                    self.process.network.get().map_or(SLOWEST_TICK, |_| SLOWEST_TICK_ON_NETWORK);
                self.tick = slowest.min(self.tick * 2);
                self.next_tick = None;
            }
            self.keep_heartbeat();
            self.serve_monitor();
            self.schedule(helped);
        }
    }

    fn keep_heartbeat(&mut self) {
        if self.next_heartbeat.is_none_or(|at| at <= Instant::now()) {
            self.next_heartbeat = self.process.network.get().map(|network| network.heartbeat());
        }
    }

    fn serve_monitor(&mut self) {
        let (Some(monitoring), now) = (self.process.monitoring.get(), Instant::now()) else {
            return;
        };
        if self.next_wait_look.is_none_or(|at| at <= now) {
            self.next_wait_look = monitoring.monitor.keep_time();
        }
        if self.next_accept.take_if(|at| *at <= now).is_some() {
            match monitoring.accept_callers() {
                true => monitoring
                    .listener()
                    .into_iter()
                    .for_each(|it| watch_status(&self.process.poller, it)),
                false => self.next_accept = Some(now + BEFORE_RETRYING),
            }
        }
    }

    /// Finds operations that stand still, even if no wait is seen.
    fn look_for_stalls(&mut self) {
        let reporter = &self.process.stalls;
        let Some(limit) = reporter.limit() else { return };
        if self.last_stall_look.elapsed() >= limit / stalls::LOOKS {
            self.last_stall_look = Instant::now();
            for (device, worker) in self.process.workers().filter(|(_, it)| it.watch.is_on()) {
                let stalled = stalls::look(&mut worker.visit());
                match self.process.monitoring.get() {
                    Some(monitoring) if !stalled.is_empty() => monitoring.monitor.note_stall(),
                    _ => stalled.iter().for_each(|awaited| reporter.report(device, awaited)),
                }
            }
        }
    }

    fn schedule(&mut self, helped: bool) {
        if !self.process.workers().any(|(_, worker)| worker.watch.is_on()) {
            (self.tick, self.next_tick) = (FASTEST_TICK, None);
        } else if helped {
            (self.tick, self.next_tick) = (FASTEST_TICK / 2, Some(Instant::now()));
        } else {
            self.next_tick.get_or_insert_with(|| Instant::now() + self.tick);
        }
    }

    fn handle(&mut self, kind: u64, device: u16) -> bool {
        match kind {
            DOORBELL => {
                self.process.doorbell.clear();
                self.accept_remote()
            }
            LISTENER => {
                self.listener.answer(|device| self.process.worker(device).map(drop));
                false
            }
            MAILBOX => self.read_mail(),
            STATUS => {
                self.next_accept = Some(Instant::now());
                false
            }
            READINESS => self.process.worker(device).is_ok_and(|worker| {
                // A visit for each message would get in the way of an owner who is polling.
                !worker.watch.is_on() && self.visit(device, worker, Task::Progress)
            }),
            // The calls advance at every turn of the loop.
            _ => false,
        }
    }

    fn read_mail(&mut self) -> bool {
        self.process.node.collect_mail(&mut self.mail);
        let mut helped = false;
        while let Some(mail) = self.mail.pop() {
            let (device, task) = match mail {
                Mail::Reminder(device) => (device, Task::Reminder),
                Mail::Review(device) => (device, Task::ReviewLinks),
                Mail::Goodbye => {
                    helped |= self.monitor.look(&self.process.node) && self.review_links();
                    continue;
                }
            };
            let worker = self.process.open_worker(device);
            helped |= worker.is_some_and(|worker| self.visit(device, worker, task));
        }
        helped
    }

    fn review_links(&self) -> bool {
        self.process.workers().fold(false, |helped, (device, worker)| {
            helped | self.visit(device, worker, Task::ReviewLinks)
        })
    }

    fn accept_remote(&self) -> bool {
        let Some(network) = self.process.network.get() else { return false };
        let mut helped = false;
        for handshake in network.take_handshakes() {
            let device = handshake.device();
            let courier = || self.process.monitoring.get()?.courier(&self.process);
            if device == SIDE_CHANNEL {
                match courier() {
                    Some(courier) => courier.accept(handshake),
                    None => network.reject(&handshake),
                }
                continue;
            }
            match self.process.worker(device) {
                Ok(worker) => helped |= self.visit(device, worker, Task::AcceptRemote(handshake)),
                Err(error) => {
                    tracing::warn!("cannot answer a peer on the network: {error}");
                    network.reject(&handshake);
                }
            }
        }
        helped
    }

    fn look_round(&self) -> bool {
        let workers = self.process.workers();
        let neglected = workers.filter(|(_, worker)| worker.watch.tick() == Verdict::Neglected);
        neglected.fold(false, |helped, (device, worker)| {
            helped | self.visit(device, worker, Task::Progress)
        })
    }

    fn visit(&self, device: u16, worker: &Worker, task: Task) -> bool {
        worker.run(task, |state| {
            // While the device is watched, ticks cover its transports, and these stay silent.
            if !worker.watch.is_on() {
                for fd in state.messenger.transports.readiness().flatten() {
                    self.process.poller.report_once(fd, token(READINESS, device));
                }
            }
        })
    }
}
