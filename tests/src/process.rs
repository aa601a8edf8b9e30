//! Runs a command under a time limit, and leaves none of its processes behind.

use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::{self, Pid, Signal};

/// How long a launcher that is told to stop gets to remove its files.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    command: String,
    /// `None` if it ran into its time limit.
    pub status: Option<ExitStatus>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Whether it ended in time with status 0.
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    /// Panics, showing the command and its output, unless it succeeded.
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        assert!(self.succeeded(), "{self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.command)?;
        match self.status {
            Some(status) => writeln!(f, "ended with {status}")?,
            None => writeln!(f, "was killed at its time limit")?,
        }
        write!(f, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr)
    }
}

/// Runs `command` to its end or to the limit, then kills whatever it started.
pub fn run_with_time_limit(mut command: Command, limit: Duration) -> Outcome {
    let (stdout, stdout_writer) = capture();
    let (stderr, stderr_writer) = capture();
    command.stdin(Stdio::null()).stdout(stdout_writer).stderr(stderr_writer);
    start_in_new_session(&mut command);
    let mut child = command.spawn().unwrap_or_else(|error| {
        let program = command.get_program().display();
        panic!("cannot start {program}: {error}; scripts/test installs what is missing")
    });

    let leader = Pid::from_child(&child);
    let (sender, exit) = mpsc::channel();
    thread::spawn(move || sender.send(child.wait().expect("the child is ours to wait for")));
    let status = exit.recv_timeout(limit).ok();
    if status.is_none() && process::kill_process(leader, Signal::TERM).is_ok() {
        let _ = exit.recv_timeout(GRACE_PERIOD);
    }
    kill_session(leader);

    Outcome {
        command: format!("{command:?}"),
        status,
        stdout: read_capture(stdout),
        stderr: read_capture(stderr),
    }
}

/// mpirun gives each rank a process group of its own, so only a session holds a whole job.
fn start_in_new_session(command: &mut Command) {
    let detach = || {
        process::setsid()?;
        // Ctrl-C does not reach the new session.
        process::set_parent_process_death_signal(Some(Signal::TERM))?;
        Ok(())
    };
    // SAFETY: the closure makes two system calls, and neither locks nor allocates.
    unsafe { command.pre_exec(detach) };
}

fn kill_session(leader: Pid) {
    let processes = fs::read_dir("/proc")
        .expect("/proc should be mounted")
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for pid in processes {
        // SAFETY: neither call touches memory. A process that has just gone only makes them fail.
        unsafe {
            if libc::getsid(pid) == leader.as_raw_pid() {
                libc::kill(pid, libc::SIGKILL);
            }
        }
    }
}

/// A file rather than a pipe, which a stray process could hold open for ever.
fn capture() -> (File, Stdio) {
    let file = tempfile::tempfile().expect("the temporary folder should be writable");
    let writer = file.try_clone().expect("a descriptor should be free");
    (file, writer.into())
}

fn read_capture(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind()
        .and_then(|()| file.read_to_end(&mut bytes))
        .expect("captured output should be readable");
    String::from_utf8_lossy(&bytes).into_owned()
}
