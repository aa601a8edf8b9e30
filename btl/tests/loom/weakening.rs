//! Shows that the models have teeth: with any one release store made relaxed, one of them fails.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::panic::{Location, catch_unwind};

use crate::sync::Ordering;
use crate::{MODELS, explore};

type Site = &'static Location<'static>;

const SOURCES: [&str; 2] = [
    include_str!("../../src/transport/shm/ring.rs"),
    include_str!("../../src/transport/shm/shared_copy.rs"),
];

// Loom runs all of a model's threads on the test's own, so other tests see neither of these.
thread_local! {
    static REACHED: RefCell<BTreeSet<Site>> = const { RefCell::new(BTreeSet::new()) };
    static WEAKENED: Cell<Option<Site>> = const { Cell::new(None) };
}

/// The ordering that the calling store really gets.
#[track_caller]
pub(crate) fn ordering_here(order: Ordering) -> Ordering {
    if order != Ordering::Release {
        return order;
    }
    let site = Location::caller();
    REACHED.with_borrow_mut(|sites| sites.insert(site));
    if WEAKENED.get() == Some(site) { Ordering::Relaxed } else { order }
}

#[test]
fn weakening_any_release_store_fails_a_model() {
    MODELS.iter().copied().for_each(explore);
    let sites = REACHED.take();
    let written = SOURCES.iter().flat_map(|source| source.matches("Ordering::Release")).count();
    assert_eq!(sites.len(), written, "some release store is in no model; these are: {sites:#?}");

    for site in sites {
        WEAKENED.set(Some(site));
        let noticed = MODELS.iter().any(|&model| catch_unwind(|| explore(model)).is_err());
        assert!(noticed, "every model passes with the store at {site} relaxed");
    }
}
