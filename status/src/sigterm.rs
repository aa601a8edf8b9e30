//! Holds SIGTERM back for a moment, and then hands it to whatever the program has chosen.
//!
//! The handler only asks the recorder's thread, and waits. If that is not done soon, the interrupted
//! thread holds what it needs. The handler then returns, and the recorder raises the signal again.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{mem, process, ptr, thread};

use libc::{SIG_DFL, SIG_IGN, SIGTERM, sigaction, siginfo_t};
use rustix::thread::futex;

/// How long the handler waits for the recorder.
const PATIENCE: Duration = Duration::from_millis(20);

/// mpirun kills all other ranks as soon as one has ended, so each gives the others this long.
const GRACE: Duration = Duration::from_millis(150);

// The phases. All accesses are sequentially consistent, and guard no data.
const IDLE: u32 = 0;
const ASKED: u32 = 1;
const DEFERRED: u32 = 2;
/// The signal passes straight through.
const RECORDED: u32 = 3;

static PHASE: AtomicU32 = AtomicU32::new(IDLE);

/// The process that has a recorder, or 0. A forked child has none.
static RECORDING: AtomicU32 = AtomicU32::new(0);

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// The program may install a handler over one of these, and call that. So each action that is
/// replaced has a handler of its own.
const HANDLERS: [Handler; 4] = [handle::<0>, handle::<1>, handle::<2>, handle::<3>];
static REPLACED: [OnceLock<sigaction>; 4] = [const { OnceLock::new() }; 4];

fn swap_action(new: Option<&sigaction>) -> sigaction {
    // SAFETY: an action is plain data. `new` is one that was installed, or has one of the handlers.
    unsafe {
        let mut old = mem::zeroed();
        libc::sigaction(SIGTERM, new.map_or(ptr::null(), ptr::from_ref), &mut old);
        old
    }
}

fn level_of(action: &sigaction) -> Option<usize> {
    HANDLERS.iter().position(|&handler| handler as usize == action.sa_sigaction)
}

/// Puts a handler in front of the program's present choice, unless one is there.
pub(crate) fn intercept() {
    RECORDING.store(process::id(), Ordering::SeqCst);
    let current = swap_action(None);
    let suits = |level: &usize| {
        let replaced = REPLACED[*level].get_or_init(|| current);
        (replaced.sa_sigaction, replaced.sa_flags) == (current.sa_sigaction, current.sa_flags)
    };
    if current.sa_sigaction != SIG_IGN
        && level_of(&current).is_none()
        && let Some(level) = (0..HANDLERS.len()).find(suits)
    {
        let restart = if current.sa_sigaction == SIG_DFL { libc::SA_RESTART } else { 0 };
        let sa_flags = current.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO | restart;
        let old = swap_action(Some(&sigaction {
            sa_sigaction: HANDLERS[level] as usize,
            sa_flags,
            ..current
        }));
        // The program has changed it meanwhile.
        if old.sa_sigaction != current.sa_sigaction {
            swap_action(Some(&old));
        }
    }
}

/// Follows the recorder's end.
pub(crate) fn stop_intercepting() {
    RECORDING.store(0, Ordering::SeqCst);
    if let Some(level) = level_of(&swap_action(None)) {
        swap_action(REPLACED[level].get());
    }
    if PHASE.swap(IDLE, Ordering::SeqCst) == DEFERRED {
        raise();
    }
}

/// True if a signal has come, which the caller must then [`pass_on`].
pub(crate) fn wait(limit: Duration) -> bool {
    _ = futex::wait(&PHASE, futex::Flags::PRIVATE, IDLE, limit.try_into().ok().as_ref());
    matches!(PHASE.load(Ordering::SeqCst), ASKED | DEFERRED)
}

pub(crate) fn interrupt_wait() {
    _ = futex::wake(&PHASE, futex::Flags::PRIVATE, 1);
}

pub(crate) fn pass_on() {
    let was_deferred = PHASE.swap(RECORDED, Ordering::SeqCst) == DEFERRED;
    thread::sleep(GRACE);
    was_deferred.then(raise);
    // If the program lives on, its next signal is recorded too.
    thread::sleep(GRACE);
    PHASE.store(IDLE, Ordering::SeqCst);
}

fn raise() {
    _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::TERM);
}

/// It makes only calls that a handler may.
extern "C" fn handle<const LEVEL: usize>(
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut c_void,
) {
    let advance = |from, to| PHASE.compare_exchange(from, to, Ordering::SeqCst, Ordering::SeqCst);
    let Some(replaced) = REPLACED[LEVEL].get() else { return };
    // SAFETY: it is this thread's own.
    let errno = unsafe { *libc::__errno_location() };
    // Otherwise a handler of the program's has called this one, with a signal that is not new.
    let is_installed = level_of(&swap_action(None)) == Some(LEVEL);
    let is_deferred = is_installed
        && RECORDING.load(Ordering::SeqCst) == process::id()
        && match advance(IDLE, ASKED) {
            Ok(_) => {
                interrupt_wait();
                thread::sleep(PATIENCE);
                advance(ASKED, DEFERRED).inspect_err(|_| thread::sleep(GRACE)).is_ok()
            }
            // It merges with the one that is being held back.
            Err(phase) => phase != RECORDED,
        };
    let is_default = replaced.sa_sigaction == SIG_DFL;
    if !is_deferred && is_installed && (is_default || replaced.sa_flags & libc::SA_RESETHAND != 0) {
        swap_action(Some(&sigaction { sa_sigaction: SIG_DFL, ..*replaced }));
        is_default.then(raise);
    }
    // SAFETY: as above. The program installed the function, and its flags say which type that has.
    unsafe {
        *libc::__errno_location() = errno;
        match (is_deferred || is_default, replaced.sa_flags & libc::SA_SIGINFO != 0) {
            (true, _) => {}
            (false, true) => {
                mem::transmute::<usize, Handler>(replaced.sa_sigaction)(signal, info, context)
            }
            (false, false) => {
                mem::transmute::<usize, extern "C" fn(c_int)>(replaced.sa_sigaction)(signal)
            }
        }
    }
}
