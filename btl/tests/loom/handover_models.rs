//! Models of the lock that a device's owner shares with visitors. Loom watches its value for races.

use std::rc::Rc;

use loom::cell::Cell;
use loom::thread::{self, JoinHandle};

use crate::handover::Handover;
use crate::sync::{Membarrier, wait_while};

type Count = Rc<Handover<Cell<u32>>>;

fn count(membarrier: Membarrier) -> Count {
    membarrier.install();
    Rc::new(Handover::new(Cell::new(0)))
}

fn add_one(count: &Cell<u32>) {
    count.set(count.get() + 1);
}

fn start_owner(count: &Count, entries: u32) -> JoinHandle<()> {
    let count = count.clone();
    // SAFETY: each model has one owner, whose guard ends before its next entry.
    thread::spawn(move || (0..entries).for_each(|_| add_one(&*unsafe { count.enter() })))
}

/// Twice each, so that an entry and a visit can each follow either.
fn take_turns(membarrier: Membarrier) {
    let count = count(membarrier);
    let owner = start_owner(&count, 2);
    (0..2).for_each(|_| add_one(&count.visit()));
    owner.join().unwrap();
    assert_eq!(count.visit().get(), 4);
}

pub(crate) fn owner_and_visitor_exclude_each_other() {
    take_turns(Membarrier::Works);
}

pub(crate) fn they_exclude_each_other_without_membarrier() {
    take_turns(Membarrier::Absent);
}

pub(crate) fn they_exclude_each_other_when_membarrier_fails_at_once() {
    take_turns(Membarrier::FailsAfter(0));
}

pub(crate) fn they_exclude_each_other_when_membarrier_fails_later() {
    take_turns(Membarrier::FailsAfter(1));
}

pub(crate) fn two_visitors_exclude_each_other_and_the_owner() {
    let count = count(Membarrier::Works);
    let (owner, visited) = (start_owner(&count, 1), count.clone());
    let visitor = thread::spawn(move || add_one(&visited.visit()));
    add_one(&count.visit());
    for thread in [owner, visitor] {
        thread.join().unwrap();
    }
    assert_eq!(count.visit().get(), 3);
}

pub(crate) fn a_waiting_owner_gets_in_before_the_next_visit() {
    let count = count(Membarrier::Works);
    let visit = count.visit();
    let owner = start_owner(&count, 1);
    wait_while(|| !visit.owner_is_waiting());
    drop(visit);
    assert_eq!(count.visit().get(), 1);
    owner.join().unwrap();
}
