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

#[test]
#[should_panic(expected = "the traffic went by another transport")]
fn a_transport_that_carried_nothing_does_not_pass() {
    check("absent", &[]);
}
