//! Ends a rank whose launcher has died, since nothing else would.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use crate::spawn_background;

/// An MPI library's own handler goes first, and so does a launcher that is ending the job itself.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// A process connects to its launcher only once. Relaxed: it publishes nothing else.
static HAS_LEFT: AtomicBool = AtomicBool::new(false);

/// Starts a thread that ends the process once `wait_for_loss` has returned, unless the rank has left
/// by then. A forked child has no such thread.
pub(crate) fn start(wait_for_loss: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let watch = || {
        wait_for_loss();
        thread::sleep(GRACE_PERIOD);
        end_process_unless_left();
    };
    spawn_background("bytelane-watch", watch).map(drop)
}

/// The rank is leaving its job, and may outlive the launcher.
pub(crate) fn disarm() {
    HAS_LEFT.store(true, Ordering::Relaxed);
}

/// The program is still running, so its locks may be held and its exit handlers are not safe.
pub(crate) fn end_process_unless_left() {
    if HAS_LEFT.load(Ordering::Relaxed) {
        return;
    }
    let notice = format!(
        "bytelane: the launcher has gone, so process {} ends; find out what killed mpirun, srun \
         or their daemon on this host\n",
        std::process::id()
    );
    // SAFETY: the notice has that many bytes.
    unsafe {
        libc::write(libc::STDERR_FILENO, notice.as_ptr().cast(), notice.len());
        libc::_exit(1)
    }
}
