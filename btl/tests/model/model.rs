//! What every thread of a job may expect: a queue for each pair of devices, and a counter per rank.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock};

use bytelane::{Endpoint, Job, Region, Tag};
use fastrand::Rng;

use crate::memory::{COUNTER, region_len};
use crate::plan::{LONGEST, Plan};

/// A run of random bytes.
pub fn payload(rng: &mut Rng, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; 2 * LONGEST];
        Rng::with_seed(0).fill(&mut noise);
        noise
    });
    &NOISE[rng.usize(..LONGEST)..][..len]
}

#[derive(Default)]
pub struct Channel {
    expected: VecDeque<Expected>,
    announced: u16,
}

struct Expected {
    tag: Tag,
    bytes: &'static [u8],
    is_certain: bool,
}

impl Channel {
    /// Call it before the send, and then say if that did not succeed.
    pub fn announce(&mut self, bytes: &'static [u8]) -> Tag {
        self.announced = self.announced.wrapping_add(1);
        let tag = Tag::new(self.announced);
        self.expected.push_back(Expected { tag, bytes, is_certain: true });
        tag
    }

    /// The last message was refused, so it must never arrive.
    pub fn retract(&mut self) {
        assert!(self.expected.pop_back().is_some(), "a message that was refused has arrived");
    }

    /// The last message may arrive or not.
    pub fn doubt(&mut self) {
        self.expected.back_mut().into_iter().for_each(|last| last.is_certain = false);
    }

    pub fn check_arrival(&mut self, tag: Tag, bytes: &[u8]) {
        while self.expected.front().is_some_and(|next| !next.is_certain && next.tag != tag) {
            self.expected.pop_front();
        }
        let next = self.expected.pop_front().expect("a message arrived that was not sent");
        assert_eq!((tag, bytes.len()), (next.tag, next.bytes.len()), "a message is out of order");
        assert!(bytes == next.bytes, "a message of {} bytes is damaged", bytes.len());
    }
}

pub struct Model {
    pub plan: Plan,
    /// Set at each step, to tell a slow job from one that hangs.
    pub has_moved: AtomicBool,
    /// By sender and receiver.
    channels: HashMap<(Endpoint, Endpoint), Mutex<Channel>>,
    senders: AtomicUsize,
    regions: Vec<OnceLock<Region>>,
    /// By rank: what each increment of its counter found there.
    counts: Vec<Mutex<Vec<u64>>>,
}

impl Model {
    pub fn new(plan: &Plan) -> Self {
        let pairs = plan.endpoints().flat_map(|from| plan.endpoints().map(move |to| (from, to)));
        Self {
            plan: *plan,
            has_moved: false.into(),
            channels: pairs.map(|pair| (pair, Mutex::default())).collect(),
            senders: plan.actors().into(),
            regions: (0..plan.ranks).map(|_| OnceLock::new()).collect(),
            counts: (0..plan.ranks).map(|_| Mutex::default()).collect(),
        }
    }

    pub fn channel(&self, from: Endpoint, to: Endpoint) -> MutexGuard<'_, Channel> {
        self.channels[&(from, to)].lock().unwrap()
    }

    pub fn stop_sending(&self) {
        self.senders.fetch_sub(1, Ordering::SeqCst);
    }

    /// Whether `to` has received all that it ever will.
    pub fn has_fallen_silent(&self, to: Endpoint) -> bool {
        self.senders.load(Ordering::SeqCst) == 0
            && self.plan.endpoints().all(|from| self.channel(from, to).expected.is_empty())
    }

    pub fn add_region(&self, job: &Job) {
        self.regions[job.rank() as usize].set(job.region(region_len(&self.plan)).unwrap()).unwrap();
    }

    /// Lets a thread look at another rank's memory without the engine.
    pub fn region(&self, rank: u32) -> &Region {
        self.regions[rank as usize].wait()
    }

    pub fn note_increment(&self, rank: u32, found: u64) {
        self.counts[rank as usize].lock().unwrap().push(found);
    }

    pub fn check_counter(&self, rank: u32) {
        let (mut found, mut total) = (self.counts[rank as usize].lock().unwrap(), [0; 8]);
        self.region(rank).read(COUNTER.start, &mut total).unwrap();
        found.sort_unstable();
        let all = 0..u64::from_ne_bytes(total);
        assert!(found.iter().copied().eq(all), "an increment was lost or repeated: {found:?}");
    }
}
