//! What an engine demands of EFA's endpoints.

use bytelane::modex::ProcessName;
use bytelane::raw::Engine;
use bytelane::settings::Source;
use bytelane::{Result, Settings};
use bytelane_fabric::platform::{Demands, WriteOrder};

use crate::shim::obeying;
use crate::{CXI, EFA, MIB, NETWORK};

fn start(native_writes: bool, write_order: WriteOrder) -> Result<Engine> {
    let (mut settings, mut demands) = (Settings::default(), Demands::default());
    NETWORK.iter().try_for_each(|(name, text)| settings.set(name, text, Source::Program))?;
    (demands.native_writes, demands.write_order) = (native_writes, write_order);
    Engine::builder(ProcessName { job: 1, rank: 0 }, settings).demands(demands).start()
}

fn assert_refused(engine: Result<Engine>, remedy: &str) {
    let error = engine.map(drop).unwrap_err().to_string();
    assert!(error.contains(remedy), "{error}");
}

#[test]
fn emulated_writes_are_refused_unless_waived() {
    for lack in ["ordered=9", "native_writes ordered=9 no_options"] {
        obeying(&format!("{EFA} {lack}"), || {
            assert_refused(start(true, WriteOrder::Wanted), "BYTELANE_REQUIRE_NATIVE_WRITES=off");
            assert!(!start(false, WriteOrder::Wanted).unwrap().orders_writes());
        });
    }
}

#[test]
fn order_is_had_only_if_it_is_asked_for_and_granted() {
    obeying(&format!("{EFA} native_writes ordered=2"), || {
        let order = |write_order| start(true, write_order).unwrap().orders_writes();
        use WriteOrder::{Assumed, Required, Unasked, Wanted};
        let found = [Unasked, Wanted, Required, Wanted, Assumed].map(order);
        assert_eq!(found, [false, true, true, false, true]);
        assert_refused(start(true, Required), "NCCL_PROTO=simple");
    });
}

#[test]
fn other_providers_are_asked_nothing() {
    obeying(CXI, || assert!(!start(true, WriteOrder::Wanted).unwrap().orders_writes()));
}

#[test]
fn pinning_finds_out_at_once_that_memory_cannot_be_registered() {
    obeying(&format!("{EFA} lockable={}", 3 * MIB), || {
        let (mut memory, engine) = (vec![0; 4 * MIB], start(false, WriteOrder::Unasked).unwrap());
        // SAFETY: the memory outlasts the registration.
        let mut pin = |len| engine.pin(&unsafe { engine.register(&mut memory[..len]) }.unwrap());
        pin(MIB).unwrap();
        assert!(pin(4 * MIB).unwrap_err().to_string().contains("ulimit -l"));
    });
}
