//! Second processes, which know the address of the test that started them.

use std::io::{self, Read};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::{env, thread};

use bytelane::Address;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::node::Node;
pub use crate::rerun::Child;
use crate::rerun::this_test_again;
pub use crate::time_limit::limited;

/// Holds the parent's token in hexadecimal, and is set only in a child.
const PARENT: &str = "ENGINE_TEST_PARENT";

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

impl Child {
    pub fn spawn(parent: &Node) -> Self {
        Self::spawn_as(&env::current_exe().unwrap(), parent)
    }

    /// `program` is a copy of this one.
    pub fn spawn_as(program: &Path, parent: &Node) -> Self {
        Self::spawn_with(Command::new(program), parent)
    }

    /// `command` runs this program, or a copy, with the arguments that are added to it.
    pub fn spawn_with(mut command: Command, parent: &Node) -> Self {
        let token = parent.address().to_token();
        let child = command
            .args(this_test_again().get_args())
            .stdout(Stdio::null())
            .env(PARENT, token.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
            .stdin(Stdio::piped())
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

    /// Waits for it to end by itself.
    pub fn exit_code(&mut self) -> Option<i32> {
        // Waiting would close it, which ends the child.
        let _stdin = self.0.stdin.take();
        self.0.wait().unwrap().code()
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
