//! Shows that the models have teeth: with any one release store made relaxed, or any one fence of the
//! hand-over lock left out, one of them fails.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{Location, catch_unwind};

use crate::sync::Ordering;
use crate::{MODELS, explore};

type Site = &'static Location<'static>;

const SOURCES: [&str; 4] = [
    include_str!("../../src/collective/slots.rs"),
    include_str!("../../src/sys/handover.rs"),
    include_str!("../../src/transport/shm/ring/mod.rs"),
    include_str!("../../src/transport/shm/shared_copy.rs"),
];

const WEAKENABLE: [&str; 4] =
    ["Ordering::Release", "light_fence()", "::heavy_fence()", "outwait_stores()"];

// Loom runs all of a model's threads on the test's own, so other tests see neither of these.
thread_local! {
    static REACHED: RefCell<BTreeSet<Site>> = const { RefCell::new(BTreeSet::new()) };
    static WEAKENED: Cell<Option<Site>> = const { Cell::new(None) };
}

/// The ordering that the calling store really gets.
#[track_caller]
pub(crate) fn ordering_here(order: Ordering) -> Ordering {
    if order == Ordering::Release && is_weakened_here() { Ordering::Relaxed } else { order }
}

#[track_caller]
pub(crate) fn is_weakened_here() -> bool {
    let site = Location::caller();
    REACHED.with_borrow_mut(|sites| sites.insert(site));
    WEAKENED.get() == Some(site)
}

#[test]
fn weakening_any_release_store_or_fence_fails_a_model() {
    let mut sites = BTreeMap::<Site, Vec<fn()>>::new();
    for &model in MODELS {
        explore(model);
        REACHED.take().into_iter().for_each(|site| sites.entry(site).or_default().push(model));
    }
    let written: usize = WEAKENABLE.iter().map(|text| SOURCES.concat().matches(text).count()).sum();
    assert_eq!(
        sites.len(),
        written,
        "some store or fence is in no model; these are: {:#?}",
        sites.keys()
    );

    for (site, models) in sites {
        WEAKENED.set(Some(site));
        let noticed = models.iter().any(|&model| catch_unwind(|| explore(model)).is_err());
        assert!(noticed, "every model passes with {site} weakened");
    }
}
