//! A network of a test's own, which it can take down.

use std::env;
use std::process::{Command, Stdio};

use bytelane_tests::{TwoHosts, this_test_again};

use crate::node::{Changes, VERBS};

/// Runs this test again, on a throwaway host that has two links. False in that run, and in the guest,
/// which is such a host. The test needs root there, to change the interfaces.
pub fn ran_on_own_network(network: Changes) -> bool {
    if network == VERBS || env::var_os("ON_OWN_NETWORK").is_some() {
        return false;
    }
    if let Some(hosts) = TwoHosts::or_skip() {
        let mut again = hosts.with_second_link().around(&this_test_again());
        assert!(again.env("ON_OWN_NETWORK", "1").stdout(Stdio::null()).status().unwrap().success());
    }
    true
}

pub fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
}

/// No packet passes until this is dropped.
pub struct Outage {
    remedy: &'static str,
}

impl Outage {
    pub fn begin(network: Changes) -> Self {
        assert!(network == VERBS || env::var_os("ON_OWN_NETWORK").is_some());
        // Soft-RoCE loses its address along with its link, and loops its own packets back whatever
        // the routes. So there only TCP is cut, which leaves a lost peer's connection working.
        let (harm, remedy) = match network {
            VERBS => (
                "route prepend unreachable 10.1.0.1 table local",
                "route delete unreachable 10.1.0.1 table local",
            ),
            _ => ("link set lo down", "link set lo up"),
        };
        ip(harm);
        Self { remedy }
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        ip(self.remedy);
    }
}
