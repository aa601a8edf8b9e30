//! The conformance suite, on the built-in transports.

use bytelane::Settings;
use bytelane::raw::Engine;
use bytelane::settings::Source;
use bytelane::transport::conformance;

fn check(transport: &str, changes: &[(&str, &str)]) {
    let mut settings = Settings::default();
    for (name, value) in changes {
        settings.set(name, value, Source::Program).unwrap();
    }
    conformance::check(transport, |name| Engine::builder(name, settings.clone()).start());
}

#[test]
fn loopback() {
    check("self", &[]);
}

#[test]
fn shared_memory() {
    check("shm", &[]);
}

#[test]
fn shared_memory_without_single_copy() {
    check("shm", &[("single_copy", "off")]);
}

#[test]
fn shared_memory_without_private_rings() {
    check("shm", &[("private_rings", "0")]);
}

fn check_fabric(provider: &str, interfaces: &str) {
    check(
        "fabric",
        &[("shared_memory", "off"), ("providers", provider), ("interfaces", interfaces)],
    );
}

#[test]
fn fabric_on_tcp_under_rxm() {
    check_fabric("tcp;ofi_rxm", "lo");
}

/// libfabric 1.18 renamed it.
#[test]
fn fabric_on_net() {
    check_fabric("net,tcp", "lo");
}

#[test]
fn fabric_on_sockets() {
    check_fabric("sockets", "lo");
}

#[test]
#[ignore = "needs the guest of scripts/with-soft-roce"]
fn fabric_on_verbs() {
    check_fabric("verbs;ofi_rxm", "auto");
}

#[test]
#[should_panic(expected = "the traffic went by another transport")]
fn a_transport_that_carried_nothing_does_not_pass() {
    check("absent", &[]);
}
