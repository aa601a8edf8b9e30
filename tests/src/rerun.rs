//! Further processes, which are this program running the calling test again.

use std::process::{self, Command, ExitStatus, Stdio};
use std::{env, thread};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

const ROLE: &str = "TEST_ROLE";

/// The calling test's name, which its thread has.
pub fn test_name() -> String {
    thread::current().name().expect("a test's thread is named after it").into()
}

/// A command that runs the calling test, and no other.
pub fn this_test_again() -> Command {
    let mut command = Command::new(env::current_exe().expect("/proc should be mounted"));
    command.args(["--exact", &test_name(), "--include-ignored", "--nocapture"]);
    command.stdout(Stdio::null());
    command
}

/// What [`Child::spawn`] told this process to be. `None` in the test's first process.
pub fn role() -> Option<String> {
    env::var(ROLE).ok()
}

/// A process that the test controls. It is killed with SIGKILL when dropped.
pub struct Child(pub process::Child);

impl Child {
    /// Starts [`this_test_again`], or a command that leads to it, with the given [`role`].
    pub fn spawn(command: &mut Command, role: &str) -> Self {
        Self(command.env(ROLE, role).spawn().expect("the test should start again"))
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Stops all of its threads, and waits until they have stopped.
    pub fn stop(&self) {
        kill_process(Pid::from_child(&self.0), Signal::STOP).unwrap();
        self.wait_until_stopped();
    }

    /// Waits for it to be stopped by a signal.
    pub fn wait_until_stopped(&self) {
        let waited = waitpid(Some(Pid::from_child(&self.0)), WaitOptions::UNTRACED);
        let (_, status) = waited.unwrap().unwrap();
        assert!(status.stopped(), "the child ended: {status:?}");
    }

    /// Lets it run on after a stop.
    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.0), Signal::CONT).unwrap();
    }

    /// Waits for it to end by itself. Its standard input stays open meanwhile.
    pub fn wait(&mut self) -> ExitStatus {
        let _stdin = self.0.stdin.take();
        self.0.wait().unwrap()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
