//! Runs a test again in a process that loads the stand-in library.

use std::io::Read;
use std::process::Stdio;
use std::{env, mem};

use crate::library::{RULES, variables};
use crate::rerun::{Child, this_test_again};
use crate::time_limit::limited;

/// Slingshot's service 5 and network 7, for the provider's device.
const SITE: [(&str, &str); 3] =
    [("SLINGSHOT_DEVICES", "cxi0"), ("SLINGSHOT_SVC_IDS", "5"), ("SLINGSHOT_VNIS", "7")];

/// Runs `body` on a provider with these rules. It must succeed.
pub fn obeying(rules: &str, body: impl FnOnce() + Send + 'static) {
    run(rules, body, |succeeded, errors| assert!(succeeded, "{errors}"));
}

/// The provider must end `body` with this complaint.
pub fn caught(rules: &str, complaint: &str, body: impl FnOnce() + Send + 'static) {
    let line = format!("strict provider: {complaint}");
    run(rules, body, |succeeded, errors| assert!(!succeeded && errors.contains(&line), "{errors}"));
}

fn run(rules: &str, body: impl FnOnce() + Send + 'static, judge: impl FnOnce(bool, &str)) {
    if let Ok(in_force) = env::var(RULES) {
        // A test may try several sets of rules, each in a process of its own.
        if in_force == rules {
            limited(body);
        }
        return;
    }
    let mut command = this_test_again();
    command.envs(variables(rules));
    let mut child = Child(command.envs(SITE).stderr(Stdio::piped()).spawn().unwrap());
    let mut errors = format!("under the rules `{rules}`:\n");
    child.0.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
    judge(child.0.wait().unwrap().success(), &errors);
}

/// How many registrations this process has asked the provider for.
pub fn registrations() -> usize {
    // SAFETY: both names are terminated, and the function has this type.
    unsafe {
        let library = libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW);
        let function = libc::dlsym(library, c"strict_registrations".as_ptr());
        assert!(!function.is_null(), "the stand-in is not loaded");
        mem::transmute::<*mut libc::c_void, extern "C" fn() -> usize>(function)()
    }
}
