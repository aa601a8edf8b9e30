//! Leaves the report and the profile of a job that ends early.
//!
//! One thread serves all of a process's monitors that want either. It writes the profile now and then,
//! in case of SIGKILL, and both when [`sigterm`] asks.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{process, ptr};

use antidote::Mutex;
use bytelane_modex::spawn_background;

use crate::notice::print_line;
use crate::{Monitor, Profile, sigterm};

/// The program may have replaced the handler for this long before that is noticed.
const TICK: Duration = Duration::from_millis(100);

/// The time between two writes of the profile is a quarter of the time so far, within these.
const BETWEEN_WRITES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(60)];

/// A device's owner may have been interrupted for good.
const LONGEST_RECORDING: Duration = Duration::from_secs(1);

static MONITORS: Mutex<Vec<Arc<Monitor>>> = Mutex::new(Vec::new());

/// It is held while the thread starts or stops.
static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);

pub(crate) fn add(monitor: &Arc<Monitor>) {
    if monitor.options.report || monitor.is_profiled() {
        let mut thread = THREAD.lock();
        MONITORS.lock().push(monitor.clone());
        if thread.is_none() {
            *thread = spawn_background("bytelane-record", run).ok();
            thread.is_some().then(sigterm::intercept);
        }
    }
}

/// Writes its last profile.
pub(crate) fn remove(monitor: &Monitor) {
    let (mut thread, mut monitors) = (THREAD.lock(), MONITORS.lock());
    let Some(index) = monitors.iter().position(|it| ptr::eq(&**it, monitor)) else { return };
    monitors.remove(index);
    // Under the lock, so that no earlier state overwrites it.
    monitor.write_profile(true);
    if monitors.is_empty() {
        drop(monitors);
        sigterm::interrupt_wait();
        thread.take().map(JoinHandle::join);
        sigterm::stop_intercepting();
    }
}

fn run() {
    let (start, mut next_write) = (Instant::now(), Instant::now());
    while !MONITORS.lock().is_empty() {
        if sigterm::wait(TICK) {
            record_early_end();
            sigterm::pass_on();
        }
        sigterm::intercept();
        if Instant::now() >= next_write {
            next_write =
                Instant::now() + (start.elapsed() / 4).clamp(BETWEEN_WRITES[0], BETWEEN_WRITES[1]);
            MONITORS.lock().iter().for_each(|monitor| monitor.write_profile(false));
        }
    }
}

/// Leaves this process's reports and profiles, as far as they have got. It is for an abort.
pub fn record_early_end() {
    let (done, has_ended) = mpsc::channel::<()>();
    _ = spawn_background("bytelane-record", move || {
        for monitor in MONITORS.lock().iter().filter(|it| it.identity.pid == process::id()) {
            monitor.write_profile(false);
            let report =
                monitor.with_engine(|engine| engine.report()).filter(|_| monitor.options.report);
            report.iter().flatten().for_each(|line| print_line(line));
        }
        drop(done);
    });
    _ = has_ended.recv_timeout(LONGEST_RECORDING);
}

impl Monitor {
    fn write_profile(&self, is_complete: bool) {
        let Some(folder) = &self.options.profile else { return };
        let Some((usage, flows)) = self.with_engine(|engine| engine.usage()) else { return };
        let (identity, is_opaque) = (self.identity.clone(), self.options.is_opaque);
        let profile = Profile {
            format: Profile::FORMAT,
            identity,
            is_complete,
            is_opaque,
            usage,
            flows,
            ..Profile::default()
        };
        let profile = profile.with_times(self.waits.times());
        let written =
            Profile { seconds: self.started.elapsed().as_secs_f64(), ..profile }.write(folder);
        if let (Err(error), true) = (written, is_complete) {
            let (rank, host) = (self.identity.rank, &self.identity.host);
            print_line(&format!(
                "bytelane: rank {rank} cannot write its profile to {folder:?}: {error}; choose a folder that {host} can write to"
            ));
        }
    }
}
