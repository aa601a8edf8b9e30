//! The conformance suite, under each provider's demands.

use bytelane::Settings;
use bytelane::raw::Engine;
use bytelane::settings::Source;
use bytelane::transport::conformance;

use crate::ranks::builder;
use crate::shim::{obeying, registrations};
use crate::{CXI, EFA, NETWORK, OPX};

fn check(rules: &str) {
    obeying(rules, || {
        let mut settings = Settings::default();
        NETWORK
            .iter()
            .for_each(|(name, value)| settings.set(name, value, Source::Program).unwrap());
        conformance::check("fabric", |name| Engine::builder(name, settings.clone()).start());
        assert!(registrations() > 0);
    });
}

#[test]
fn like_efa_with_a_short_queue_that_often_refuses() {
    check(&format!("{EFA} depth=4 again=3"));
}

#[test]
fn like_cxi() {
    check(&format!("{CXI} auth_key=0x700000005"));
}

#[test]
fn like_opx() {
    check(OPX);
}

/// Under this name the provider's atomics are used too.
#[test]
fn with_every_demand_at_once() {
    check(
        "tcp;ofi_rxm context2 local virt_addr allocated prov_key endpoint key_size=4 \
         max_msg_size=70000 again=7",
    );
}

#[test]
fn with_room_to_register_little_more_than_the_receives() {
    check(&format!("{EFA} lockable=2600000"));
}

/// Each of two ranks sends from each of four devices to the other's.
pub fn talk_on_eight_devices() {
    let jobs = builder(NETWORK).devices(4).in_process(2).unwrap();
    let mut pairs: Vec<_> =
        (0..4).map(|index| [0, 1].map(|rank| jobs[rank].device(index).unwrap())).collect();
    for (index, [near, far]) in pairs.iter_mut().enumerate() {
        near.send(far.endpoint(), bytelane::Tag::new(1), &[index as u8]).unwrap();
        assert_eq!(far.recv().unwrap().bytes(), [index as u8]);
    }
    let report = jobs[0].report();
    assert!(report.iter().all(|peer| peer.details.contains("shared by 2 devices")), "{report:?}");
}

#[test]
fn devices_share_the_few_contexts() {
    obeying(&format!("{CXI} contexts=4"), talk_on_eight_devices);
}
