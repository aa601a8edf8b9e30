//! Ending every rank at once.

use std::sync::{Arc, Once, OnceLock, Weak};
use std::time::Duration;
use std::{io, mem, panic, thread};

use antidote::Mutex;
use rustix::fs::{FileType, fstat};
use rustix::io::ioctl_fionread;

use super::{Job, Roster};
use crate::base::print_line;
use crate::transport::shm::WakeSocket;
use crate::{Endpoint, Error, Result};

/// The status of a Rust program that has panicked.
pub(super) const PANICKED: u8 = 101;

/// Another thread may be asking the launcher for an address, or this one may have been.
const TRIES_FOR_THE_LAUNCHER: u32 = 100;
const BETWEEN_TRIES: Duration = Duration::from_millis(10);

impl Job {
    /// Prints this rank's number and `message`, has the launcher kill every rank, and ends the process.
    ///
    /// The launcher then fails with `status`, or with 1 if that is 0. No destructor runs.
    /// Slurm's PMI-2 passes no status on.
    pub fn abort(&self, status: u8, message: &str) -> ! {
        self.roster.abort_job(status, message)
    }

    /// Who has failed first, in a job that is [run in this process](crate::run_in_process).
    pub(crate) fn culprit(&self) -> Option<Endpoint> {
        self.roster.abort.get()?.culprit()
    }
}

impl Roster {
    fn abort_job(&self, status: u8, message: &str) -> ! {
        let (status, Self { size, .. }) = (status.max(1), self);
        let (rank, host) = (self.rank(), &self.engine.record().host);
        print_line(&format!("bytelane: rank {rank} of {size}, on {host}, ends the job: {message}"));
        self.engine.is_in_this_process().then(bytelane_status::record_early_end);
        wait_until_errors_are_read();
        for _ in (0..TRIES_FOR_THE_LAUNCHER).filter(|_| self.engine.is_in_this_process()) {
            if let Some(mut launcher) = self.try_launcher() {
                launcher.abort(status);
                break;
            }
            thread::sleep(BETWEEN_TRIES);
        }
        // SAFETY: it can be called at any time. Exit handlers cannot, since other threads are running.
        unsafe { libc::_exit(status.into()) }
    }

    /// Ends the job for a failure on `device`. It returns only if the ranks are threads.
    pub(super) fn fail(&self, device: u16, status: u8, message: &str) {
        match self.abort.get() {
            Some(abort) => abort.raise(Endpoint { rank: self.rank(), device }),
            None => self.abort_job(status, message),
        }
    }

    /// A wait asks this after it has armed its device.
    pub(crate) fn check_for_abort(&self) -> Result<()> {
        let culprit = self.abort.get().and_then(|abort| abort.culprit());
        culprit.map_or(Ok(()), |Endpoint { rank, .. }| Err(Error::Aborted { rank }))
    }
}

/// Hydra drops what it has not read by the time of an abort.
fn wait_until_errors_are_read() {
    let is_pipe = fstat(io::stderr()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo());
    let is_unread = |_: &u32| is_pipe && ioctl_fionread(io::stderr()).is_ok_and(|len| len > 0);
    (0..TRIES_FOR_THE_LAUNCHER).take_while(is_unread).for_each(|_| thread::sleep(BETWEEN_TRIES));
}

/// Ends ranks that are threads, and so cannot be killed: it makes their waits fail.
pub(crate) struct Abort {
    culprit: OnceLock<Endpoint>,
    sockets: Mutex<Vec<Arc<WakeSocket>>>,
}

impl Default for Abort {
    fn default() -> Self {
        Self { culprit: OnceLock::new(), sockets: Mutex::new(Vec::new()) }
    }
}

impl Abort {
    pub(crate) fn will_ring(&self, socket: Arc<WakeSocket>) {
        self.sockets.lock().push(socket);
    }

    pub(super) fn raise(&self, culprit: Endpoint) {
        if self.culprit.set(culprit).is_ok() {
            self.sockets.lock().iter().for_each(|socket| socket.ring());
        }
    }

    pub(super) fn culprit(&self) -> Option<Endpoint> {
        self.culprit.get().copied()
    }
}

/// The job that a panic ends.
static RUNNING: Mutex<Weak<Roster>> = Mutex::new(Weak::new());

/// Has a panic in any thread end the job, until the result is dropped. The former hook still prints it.
pub(super) fn abort_on_panics(roster: &Arc<Roster>) -> impl Drop + use<> {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let former = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            former(panic);
            let running = RUNNING.lock().upgrade();
            if let Some(roster) = running.filter(|it| it.engine.is_in_this_process()) {
                roster.abort_job(PANICKED, &format!("it {panic}").replacen('\n', " ", 1));
            }
        }));
    });

    struct Restore(Weak<Roster>);

    impl Drop for Restore {
        fn drop(&mut self) {
            *RUNNING.lock() = mem::take(&mut self.0);
        }
    }

    Restore(mem::replace(&mut RUNNING.lock(), Arc::downgrade(roster)))
}
