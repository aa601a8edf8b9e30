//! A rank's long waits. A short one never comes here, and so costs nothing.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use antidote::Mutex;
use serde::{Deserialize, Serialize};

use crate::profile::Times;
use crate::{Need, Wait};

/// A wait is described again after a quarter of its length so far, within these.
const BETWEEN_LOOKS: [Duration; 2] = [Duration::from_micros(10), Duration::from_millis(5)];

/// So that a rank's first long wait allocates no more than its later ones.
const ROOM: usize = 16;

/// How a wait can end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// The device that it has to itself. Under MPI that counts as 0.
    pub device: u16,
    /// It needs all of its needs met, and not just one.
    pub needs_all: bool,
    /// A time-out or another thread could end it too.
    pub has_way_out: bool,
}

struct Entry {
    wait: Wait,
    is_in_use: bool,
    began: Instant,
    /// When its needs last changed, and up to when its time is in the profile.
    changed: Instant,
    counted: Instant,
}

struct Table {
    entries: Vec<Entry>,
    /// Where a description is written, to be compared with the last.
    scratch: Vec<Need>,
    count: u64,
    last_end: Instant,
    /// Somebody will call [`Waits::longest_standstill`] again.
    is_timed: bool,
    times: Option<Times>,
}

pub(crate) struct Waits {
    table: Mutex<Table>,
    main: ThreadId,
    start_timing: Box<dyn Fn() + Send + Sync>,
}

impl Entry {
    fn new() -> Self {
        let (wait, now) =
            (Wait { needs: Vec::with_capacity(ROOM), ..Wait::default() }, Instant::now());
        Self { wait, is_in_use: false, began: now, changed: now, counted: now }
    }

    /// Other threads' waits would add up to more than the time that has passed.
    fn count_time(&mut self, times: &mut Option<Times>, now: Instant) {
        if let (Some(times), Some(need), true) = (times, self.wait.needs.first(), self.wait.is_main)
        {
            times.add(need, now.saturating_duration_since(self.counted).as_secs_f64());
            self.counted = now;
        }
    }
}

impl Waits {
    /// The calling thread is the main one.
    pub(crate) fn new(is_profiled: bool, start_timing: Box<dyn Fn() + Send + Sync>) -> Self {
        let table = Table {
            entries: vec![Entry::new(), Entry::new()],
            scratch: Vec::with_capacity(ROOM),
            count: 0,
            last_end: Instant::now(),
            is_timed: false,
            times: is_profiled.then(Times::default),
        };
        Self { table: Mutex::new(table), main: thread::current().id(), start_timing }
    }

    pub(crate) fn begin(self: &Arc<Self>, began: Instant, terms: Terms, is_main: bool) -> Waiter {
        let table = &mut *self.table.lock();
        let index = table.entries.iter().position(|it| !it.is_in_use).unwrap_or_else(|| {
            table.entries.push(Entry::new());
            table.entries.len() - 1
        });
        let entry = &mut table.entries[index];
        table.count += 1;
        (entry.is_in_use, entry.began, entry.changed, entry.counted) = (true, began, began, began);
        (entry.wait.id, entry.wait.terms, entry.wait.is_main) = (table.count, terms, is_main);
        if !std::mem::replace(&mut table.is_timed, true) {
            (self.start_timing)();
        }
        Waiter { waits: self.clone(), index, began, next_look: began }
    }

    pub(crate) fn is_main_thread(&self) -> bool {
        thread::current().id() == self.main
    }

    /// The waits that have been described, and the seconds since the last one ended.
    pub(crate) fn list(&self) -> (Vec<Wait>, f64) {
        let table = self.table.lock();
        let described = table.entries.iter().filter(|it| !it.wait.needs.is_empty());
        let waits = described
            .map(|it| Wait { seconds: it.began.elapsed().as_secs_f64(), ..it.wait.clone() });
        (waits.collect(), table.last_end.elapsed().as_secs_f64())
    }

    /// After `None`, the next wait calls `start_timing`.
    pub(crate) fn longest_standstill(&self) -> Option<Duration> {
        let mut table = self.table.lock();
        let longest =
            table.entries.iter().filter(|it| it.is_in_use).map(|it| it.changed.elapsed()).max();
        table.is_timed = longest.is_some();
        longest
    }

    pub(crate) fn times(&self) -> Times {
        let (Table { entries, times, .. }, now) = (&mut *self.table.lock(), Instant::now());
        entries.iter_mut().for_each(|entry| entry.count_time(times, now));
        times.clone().unwrap_or_default()
    }
}

/// Stands for one long wait, until it is dropped.
pub struct Waiter {
    waits: Arc<Waits>,
    index: usize,
    began: Instant,
    next_look: Instant,
}

impl Waiter {
    /// The most needs that are worth listing for a wait that needs them all.
    pub const MOST_NEEDS: usize = ROOM;

    /// Whether it is time for another [`look`](Self::look).
    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.next_look
    }

    /// Follows a poll in vain. `describe` lists what the wait needs now.
    pub fn look(&mut self, now: Instant, describe: impl FnOnce(&mut Vec<Need>)) {
        self.next_look = now + ((now - self.began) / 4).clamp(BETWEEN_LOOKS[0], BETWEEN_LOOKS[1]);
        let Table { entries, scratch, times, .. } = &mut *self.waits.table.lock();
        let entry = &mut entries[self.index];
        describe(scratch);
        entry.wait.looks += 1;
        if *scratch != entry.wait.needs {
            entry.count_time(times, now);
            entry.changed = now;
            std::mem::swap(scratch, &mut entry.wait.needs);
        }
        scratch.clear();
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let Table { entries, times, last_end, .. } = &mut *self.waits.table.lock();
        let entry = &mut entries[self.index];
        *last_end = Instant::now();
        entry.count_time(times, *last_end);
        entry.wait.needs.clear();
        entry.is_in_use = false;
    }
}
