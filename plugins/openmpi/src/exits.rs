//! Ranks that have exited without `MPI_Finalize`.
//!
//! Ending the job is the launcher's part, and a rank's wrapper may still have logs to save. So an exit
//! matters only to a rank that needs the peer, and even that gives the launcher `peer_timeout` to act.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use antidote::Mutex;
use bytelane::Error;
use bytelane::modex::ProcessName;

use crate::runtime::{LAUNCHERS_HEAD_START, runtime};
use crate::{finalize, pml};

/// A longer time between two polls was spent computing.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Relaxed: the lock of [`EXITS`] orders the rest.
static ANY: AtomicBool = AtomicBool::new(false);

static EXITS: Mutex<Exits> = Mutex::new(Exits {
    errors: Vec::new(),
    waited: Duration::ZERO,
    last_poll: None,
    has_told: false,
});

struct Exits {
    errors: Vec<(ProcessName, Error)>,
    /// For how long this rank has polled and found nothing.
    waited: Duration,
    last_poll: Option<Instant>,
    has_told: bool,
}

#[inline(always)]
pub(crate) fn any() -> bool {
    ANY.load(Ordering::Relaxed)
}

pub(crate) fn note(process: ProcessName, error: Error) {
    EXITS.lock().errors.push((process, error));
    ANY.store(true, Ordering::Relaxed);
}

pub(crate) fn error_of(process: ProcessName) -> Option<Error> {
    EXITS.lock().errors.iter().find(|exit| exit.0 == process).map(|exit| exit.1.clone())
}

/// Follows each poll once there is [`any`]. No lane may be locked.
#[cold]
pub(crate) fn watch(has_progressed: bool) {
    let (mut exits, now) = (EXITS.lock(), Instant::now());
    let pause = exits.last_poll.replace(now).map_or(Duration::ZERO, |last| now - last);
    let earlier = exits.waited;
    exits.waited = if has_progressed { Duration::ZERO } else { earlier + pause.min(LONGEST_PAUSE) };
    let waited = exits.waited;
    // Looking takes a while, so it is done once in each head start.
    let lap = |time: Duration| time.as_millis() / LAUNCHERS_HEAD_START.as_millis();
    if lap(waited) <= lap(earlier) || finalize::has_begun() {
        return;
    }
    let first = exits.errors[0].1.clone();
    drop(exits);
    // ob1 does not say whom it waits for.
    let awaited = if pml::is_serving() {
        pml::awaited_senders().into_iter().find_map(error_of)
    } else {
        Some(first)
    };
    let Some(error) = awaited else { return EXITS.lock().waited = Duration::ZERO };
    if !std::mem::replace(&mut EXITS.lock().has_told, true) {
        runtime().tell("waits, and has", &error);
    }
    if waited >= runtime().launchers_time() {
        runtime().abort();
    }
}
