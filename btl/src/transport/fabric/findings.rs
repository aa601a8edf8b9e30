//! What a process's links have found of the paths to other hosts, so that only one need try each.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// A path that has failed is tried again after this long at first, and then twice as long each time.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(32);

/// Other links wait this long for a race, whose own peer may be stopped.
const LONGEST_RACE: Duration = Duration::from_secs(1);

/// Tells a host from others that have the same address.
pub(super) type Stack = [u8; 4];

/// The far host, the rail here, and the far address.
pub(super) type PathKey = (Stack, usize, IpAddr);

#[derive(Clone, Copy)]
enum Finding {
    Works,
    Fails { tried: Instant, pause: Duration },
}

#[derive(Default)]
pub(super) struct Findings {
    paths: HashMap<PathKey, Finding>,
    /// When the race to each host began.
    races: HashMap<Stack, Instant>,
}

impl Findings {
    pub(super) fn works(&self, path: PathKey) -> Option<bool> {
        self.paths.get(&path).map(|finding| matches!(finding, Finding::Works))
    }

    pub(super) fn note(&mut self, path: PathKey, works: bool) {
        if self.works(path) != Some(works) {
            let failure = Finding::Fails { tried: Instant::now(), pause: FIRST_PAUSE };
            self.paths.insert(path, if works { Finding::Works } else { failure });
        }
    }

    /// Whether the caller should try a failed path again now.
    pub(super) fn claim_retry(&mut self, path: PathKey) -> bool {
        let Some(Finding::Fails { tried, pause }) = self.paths.get_mut(&path) else { return true };
        let is_due = tried.elapsed() >= *pause;
        if is_due {
            (*tried, *pause) = (Instant::now(), LONGEST_PAUSE.min(2 * *pause));
        }
        is_due
    }

    /// Whether the caller should race the paths to `host` now, and not wait for another link.
    pub(super) fn claim_race(&mut self, host: Stack) -> bool {
        let is_first = !self.races.contains_key(&host);
        self.races.entry(host).or_insert_with(Instant::now).elapsed() >= LONGEST_RACE || is_first
    }

    pub(super) fn end_race(&mut self, host: Stack) {
        self.races.remove(&host);
    }
}
