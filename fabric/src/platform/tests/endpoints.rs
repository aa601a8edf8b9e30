//! What endpoints are asked, and what comes of their answers.

use std::cell::Cell;

use super::environment;
use crate::Result;
use crate::platform::WriteOrder::{Assumed, Required, Unasked, Wanted};
use crate::platform::{Demands, EfaOptions, Rules};

struct Nic {
    is_native: bool,
    can_order: bool,
    was_asked: Cell<bool>,
}

impl EfaOptions for Nic {
    fn writes_natively(&self) -> Result<bool> {
        Ok(self.is_native)
    }

    fn order_writes(&self) -> Result<bool> {
        self.was_asked.set(true);
        Ok(self.can_order)
    }
}

fn rdma_instance(name: &str) -> Rules {
    let instance_type = Some(name.into());
    Rules { instance_type, requires_gdr: true, requires_native_writes: true, ..Rules::default() }
}

#[test]
fn the_first_endpoint_is_asked_for_order_only_if_nccl_could_use_it() {
    let (p5, p5en) = (rdma_instance("p5.48xlarge"), rdma_instance("p5en.48xlarge"));
    let trn = Rules { is_neuron: true, ..rdma_instance("trn1.32xlarge") };
    let waived = Rules { requires_native_writes: false, ..p5en.clone() };
    for (rules, provider, has_gdr, user, native_writes, write_order) in [
        (&p5, "efa", true, "", true, Wanted),
        (&p5, "efa", true, "NCCL_PROTO=LL128", true, Wanted),
        (&p5, "efa", true, "NCCL_PROTO=Simple", true, Unasked),
        (&p5, "tcp", false, "", false, Unasked),
        (&p5en, "efa", true, "", true, Assumed),
        (&p5en, "efa", true, "NCCL_PROTO=LL128", true, Wanted),
        (&waived, "efa", true, "", false, Wanted),
        (&trn, "efa", true, "", true, Unasked),
        (&Rules::default(), "efa", false, "", false, Unasked),
        (&Rules::default(), "verbs;ofi_rxm", true, "", false, Unasked),
    ] {
        let demands = rules.demands(provider, has_gdr, &environment(user));
        assert_eq!(demands, Ok(Demands { native_writes, write_order }), "{rules:?} {user}");
    }
}

#[test]
fn missing_gdr_is_refused_where_it_is_required() {
    let error = rdma_instance("p5.48xlarge").demands("efa", false, &environment("")).unwrap_err();
    assert!(error.to_string().contains("BYTELANE_REQUIRE_GDR=off"), "{error}");
}

#[test]
fn an_endpoints_answers_decide_its_order_or_refuse_it() {
    for (provider, (native_writes, write_order), (is_native, can_order), asked, expected) in [
        ("efa", (true, Wanted), (true, true), true, Ok(true)),
        ("efa", (true, Wanted), (true, false), true, Ok(false)),
        ("efa", (true, Required), (true, true), true, Ok(true)),
        ("efa", (true, Required), (true, false), true, Err("NCCL_PROTO=simple")),
        ("efa", (true, Unasked), (true, true), false, Ok(false)),
        ("efa", (true, Assumed), (true, false), false, Ok(true)),
        ("efa", (true, Wanted), (false, true), false, Err("BYTELANE_REQUIRE_NATIVE_WRITES=off")),
        ("efa", (false, Wanted), (false, true), false, Ok(false)),
        ("efa", (false, Required), (false, true), false, Err("NCCL_PROTO=simple")),
        ("tcp", (true, Wanted), (false, true), false, Ok(false)),
    ] {
        let demands = Demands { native_writes, write_order };
        let nic = Nic { is_native, can_order, was_asked: Cell::new(false) };
        match (demands.negotiate(provider, &nic), expected) {
            (Err(error), Err(remedy)) => assert!(error.to_string().contains(remedy), "{error}"),
            (found, _) => assert_eq!(found.ok(), expected.ok(), "{demands:?}"),
        }
        assert_eq!(nic.was_asked.get(), asked, "{demands:?}");
    }
}

#[test]
fn later_endpoints_follow_the_first() {
    for (first, had_order, later) in
        [(Wanted, true, Required), (Wanted, false, Unasked), (Assumed, true, Assumed)]
    {
        let demands = |write_order| Demands { native_writes: true, write_order };
        assert_eq!(demands(first).after(had_order), demands(later));
    }
}
