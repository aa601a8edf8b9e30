//! Time limits, and second processes, which are this program running the same test again.

use std::io::{self, Read};
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, panic, thread};

use bytelane::Address;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::node::Node;

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Holds the parent's token in hexadecimal, and is set only in a child.
const PARENT: &str = "ENGINE_TEST_PARENT";

fn test_name() -> String {
    thread::current().name().expect("a test's thread is named after it").into()
}

/// Fails the test if `body` hangs.
pub fn limited(body: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::Builder::new().name(test_name()).spawn(move || {
        let _running = running;
        body();
    });
    assert_ne!(ended.recv_timeout(TIME_LIMIT), Err(RecvTimeoutError::Timeout), "the test hangs");
    thread.unwrap().join().unwrap_or_else(|failure| panic::resume_unwind(failure));
}

/// Runs `parent`; or, in a [`Child`] that it has spawned, `child` with the parent's address.
pub fn two_sides(parent: impl FnOnce() + Send + 'static, child: impl FnOnce(Address)) {
    let Ok(token) = env::var(PARENT) else { return limited(parent) };
    thread::spawn(|| {
        // The pipe closes when the parent ends, however that happens.
        _ = io::stdin().read(&mut [0]);
        process::exit(1);
    });
    let byte = |at| u8::from_str_radix(&token[at..at + 2], 16).unwrap();
    let token: Vec<u8> = (0..token.len()).step_by(2).map(byte).collect();
    child(Address::from_token(&token).unwrap());
}

/// Keeps a child alive without its calling the engine again.
pub fn go_quiet() -> ! {
    loop {
        thread::park();
    }
}

/// Killed with SIGKILL when dropped.
pub struct Child(process::Child);

impl Child {
    pub fn spawn(parent: &Node) -> Self {
        let token = parent.address().to_token();
        let child = Command::new(env::current_exe().unwrap())
            .args(["--exact", &test_name(), "--nocapture"])
            .env(PARENT, token.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn();
        Self(child.unwrap())
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Stops all of its threads, the service thread included.
    pub fn stop(&self) {
        kill_process(Pid::from_child(&self.0), Signal::STOP).unwrap();
        self.wait_until_stopped();
    }

    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.0), Signal::CONT).unwrap();
    }

    pub fn wait_until_stopped(&self) {
        let waited = waitpid(Some(Pid::from_child(&self.0)), WaitOptions::UNTRACED);
        let (_, status) = waited.unwrap().unwrap();
        assert!(status.stopped(), "the child ended: {status:?}");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
