//! Further processes, which are this program running the same test again.

use std::env;
use std::process::{self, Command, Stdio};

use crate::time_limit::test_name;

pub fn this_test_again() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", &test_name(), "--include-ignored", "--nocapture"])
        .stdout(Stdio::null());
    command
}

/// Killed with SIGKILL when dropped.
pub struct Child(pub process::Child);

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
