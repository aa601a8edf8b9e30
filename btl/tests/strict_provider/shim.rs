//! Runs a test again in a process that loads the stand-in library.

use std::mem;
use std::time::Duration;

use bytelane_tests::{Launch, Launcher};

use crate::library::variables;

/// Slingshot's service 5 and network 7, for the provider's device.
const SITE: [(&str, &str); 3] =
    [("SLINGSHOT_DEVICES", "cxi0"), ("SLINGSHOT_SVC_IDS", "5"), ("SLINGSHOT_VNIS", "7")];

/// Runs `body` on a provider with these rules. It must succeed.
#[track_caller]
pub fn obeying(rules: &str, body: impl FnOnce()) {
    under(rules).each_rank(|_| body());
}

/// The provider must end `body` with this complaint.
#[track_caller]
pub fn caught(rules: &str, complaint: &str, body: impl FnOnce()) {
    let Some(outcome) = under(rules).try_each_rank(|_| body()) else { return };
    let complained = outcome.stderr.contains(&format!("strict provider: {complaint}"));
    assert!(complained && !outcome.succeeded(), "{outcome}");
}

fn under(rules: &str) -> Launch {
    let launch = Launch::new(Launcher::Direct, 1).time_limit(Duration::from_secs(60));
    launch.envs(variables(rules)).envs(SITE)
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
