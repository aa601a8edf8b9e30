//! Cross-memory attach: the kernel copies straight between two processes.

use std::fs;
use std::io;
use std::sync::Once;

use rustix::process::{PTracer, Pid, getppid, set_ptracer};

/// Which way bytes move, as this process sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Read,
    Write,
}

/// A value, and where its owner keeps it. Whoever can read it there has the right process.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub(super) address: u64,
    pub(super) value: u64,
}

/// What this process may do to one peer's memory.
#[derive(Clone)]
pub(super) struct Cma {
    pid: libc::pid_t,
    /// By [`Direction`]: why it cannot be used.
    obstacles: [Option<String>; 2],
}

impl Cma {
    pub(super) fn unavailable(reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self { pid: 0, obstacles: [Some(reason.clone()), Some(reason)] }
    }

    /// Tries it out. `pid` is the peer's as the kernel gave it: 0 if this namespace cannot see it.
    pub(super) fn probe(pid: libc::pid_t, probe: Probe) -> Self {
        if pid == 0 {
            return Self::unavailable("the peer is in another pid namespace");
        }
        let mut value = [0u8; 8];
        // SAFETY: `value` is writable.
        match unsafe { transfer(pid, Direction::Read, value.as_mut_ptr(), probe.address, 8) } {
            Ok(()) if value == probe.value.to_ne_bytes() => Self { pid, obstacles: [None, None] },
            Ok(()) => Self::unavailable(format!("pid {pid} is not the peer")),
            Err(error) => Self::unavailable(denied(Direction::Read, &error)),
        }
    }

    pub(super) fn forbid(&mut self, direction: Direction, reason: &str) {
        self.obstacles[direction as usize].get_or_insert_with(|| reason.into());
    }

    pub(super) fn allows(&self, direction: Direction) -> bool {
        self.obstacles[direction as usize].is_none()
    }

    /// Copies `len` bytes, or returns false. A denial is remembered; a bad address is not, since
    /// some kinds of memory can only be copied by their owner.
    ///
    /// # Safety
    /// `local` must be valid for `len` bytes, and the peer must expect its memory to be used.
    pub(super) unsafe fn copy(
        &mut self,
        direction: Direction,
        local: *mut u8,
        remote: u64,
        len: usize,
    ) -> bool {
        if !self.allows(direction) {
            return false;
        }
        // SAFETY: the caller's promise.
        let Err(error) = (unsafe { transfer(self.pid, direction, local, remote, len) }) else {
            return true;
        };
        if !matches!(error.raw_os_error(), Some(libc::EFAULT | libc::ENOMEM)) {
            let reason = denied(direction, &error);
            tracing::info!("{reason}; copying through shared memory from now on");
            self.obstacles[direction as usize] = Some(reason);
        }
        false
    }

    pub(super) fn describe(&self) -> String {
        match &self.obstacles {
            [None, None] => "single copy".into(),
            [Some(reason), Some(_)] => format!("two copies ({reason})"),
            [Some(reason), None] => format!("two copies ({reason}) for gets"),
            [None, Some(reason)] => format!("two copies ({reason}) for puts"),
        }
    }
}

fn denied(direction: Direction, error: &io::Error) -> String {
    match direction {
        Direction::Read => format!("process_vm_readv: {error}"),
        Direction::Write => format!("process_vm_writev: {error}"),
    }
}

/// # Safety
/// As for [`Cma::copy`].
unsafe fn transfer(
    pid: libc::pid_t,
    direction: Direction,
    local: *mut u8,
    remote: u64,
    len: usize,
) -> io::Result<()> {
    let call = match direction {
        Direction::Read => libc::process_vm_readv,
        Direction::Write => libc::process_vm_writev,
    };
    let mut done = 0;
    while done < len {
        let iov_len = len - done;
        let local = libc::iovec { iov_base: local.wrapping_add(done).cast(), iov_len };
        let remote = libc::iovec { iov_base: remote.wrapping_add(done as u64) as _, iov_len };
        // SAFETY: the caller's promise, for what is left of the range.
        match unsafe { call(pid, &local, 1, &remote, 1, 0) } {
            0 => return Err(io::Error::from_raw_os_error(libc::EFAULT)),
            ..0 => return Err(io::Error::last_os_error()),
            copied => done += copied as usize,
        }
    }
    Ok(())
}

/// Where Yama lets only ancestors attach, lets in the launcher's other children too.
pub(super) fn admit_siblings() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        if scope.is_ok_and(|scope| scope.trim() == "1")
            && let Some(daemon) = launcher(getppid(), is_rank, parent)
        {
            // If this fails, so does the probe, and the report says why.
            _ = set_ptracer(PTracer::ProcessID(daemon));
        }
    });
}

/// The nearest ancestor that is not itself a rank's wrapper script. Never init, whose descendants
/// are everyone.
fn launcher(
    first: Option<Pid>,
    is_rank: impl Fn(Pid) -> bool,
    parent: impl Fn(Pid) -> Option<Pid>,
) -> Option<Pid> {
    std::iter::successors(first, |&pid| parent(pid))
        .find(|&pid| !is_rank(pid))
        .filter(|pid| !pid.is_init())
}

fn is_rank(pid: Pid) -> bool {
    let environment =
        fs::read(format!("/proc/{}/environ", pid.as_raw_nonzero())).unwrap_or_default();
    let names_a_rank = |entry: &[u8]| {
        [&b"PMIX_RANK="[..], b"PMI_RANK=", b"PMI_ID="].iter().any(|name| entry.starts_with(name))
    };
    environment.split(|&byte| byte == 0).any(names_a_rank)
}

fn parent(pid: Pid) -> Option<Pid> {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    Pid::from_raw(parent.trim().parse().ok()?)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use rustix::process::getpid;

    use super::*;

    #[test]
    fn the_launcher_is_found_above_a_wrapper_script() {
        let mut wrapper = Command::new("sh")
            .args(["-c", "echo; read -r _"])
            .env("PMIX_RANK", "0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        wrapper.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let found = launcher(Some(Pid::from_child(&wrapper)), is_rank, parent);
        wrapper.wait().unwrap();
        assert_eq!(found, Some(getpid()));
    }

    #[test]
    fn init_is_never_named_as_ptracer() {
        assert_eq!(launcher(Pid::from_raw(7), |pid| !pid.is_init(), |_| Some(Pid::INIT)), None);
    }

    #[test]
    fn a_pid_that_is_not_the_peers_is_not_used() {
        let value = 17u64;
        let probe = |value_told| Probe { address: &raw const value as u64, value: value_told };
        let pid = getpid().as_raw_nonzero().get();
        assert_eq!(Cma::probe(pid, probe(17)).describe(), "single copy");
        assert!(!Cma::probe(pid, probe(18)).allows(Direction::Write));
        assert!(Cma::probe(0, probe(17)).describe().contains("pid namespace"));
    }
}
