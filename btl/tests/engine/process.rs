//! Second processes, which know the address of the test that started them.

use std::io::{self, Read};
use std::process::{self, Command, Stdio};
use std::{env, thread};

use bytelane::Address;
use bytelane_tests::{Child, limited, role, this_test_again};

use crate::node::Node;

/// Runs `parent`; or, in a child that it has [spawned](spawn), `child` with the parent's address.
pub fn two_sides(parent: impl FnOnce() + Send + 'static, child: impl FnOnce(Address)) {
    let Some(token) = role() else { return limited(parent) };
    thread::spawn(|| {
        // The pipe closes when the parent ends, however that happens.
        _ = io::stdin().read(&mut [0]);
        process::exit(1);
    });
    child(Address::from_token(&hex::decode(token).unwrap()).unwrap());
}

/// Keeps a child alive without its calling the engine again.
pub fn go_quiet() -> ! {
    loop {
        thread::park();
    }
}

pub fn spawn(parent: &Node) -> Child {
    spawn_with(Command::new(env::current_exe().unwrap()), parent)
}

/// `command` runs this program, or a copy, with the arguments that are added to it.
pub fn spawn_with(mut command: Command, parent: &Node) -> Child {
    command.args(this_test_again().get_args()).stdout(Stdio::null()).stdin(Stdio::piped());
    Child::spawn(&mut command, &hex::encode(parent.address().to_token()))
}
