//! The steady state allocates nothing, on any thread.

#[path = "common/ranks.rs"]
mod ranks;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use bytelane::comm::Sum;
use bytelane::{AtomicOp, Comm, Device, Result, Span, Tag};
use bytelane_tests::limited;

use crate::ranks::{Changes, ranks};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system's allocator does the work. The default `realloc` goes through these two.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const TAG: Tag = Tag::new(0);
const LONG: usize = 300 << 10;
static BYTES: [u8; LONG] = [7; LONG];

/// Queues grow to their deepest at moments that depend on scheduling, so the warm-up has no fixed
/// length: it lasts until a whole trial allocates nothing.
const TRIALS: usize = 20;
const ROUNDS_PER_TRIAL: usize = 50;

/// Long enough for a waiting rank and the service threads to fall asleep, so that waking counts too.
const LULL: Duration = Duration::from_millis(40);

struct Rank {
    device: Device,
    other: u32,
    /// The other's part of a window.
    span: Span,
    room: Vec<u8>,
}

impl Rank {
    fn goes_first(&self) -> bool {
        self.other == 1
    }
}

type Round = fn(&mut Rank) -> Result<()>;

fn ping_pong(rank: &mut Rank) -> Result<()> {
    for len in [8, 5000] {
        if rank.goes_first() {
            rank.device.send(rank.other, TAG, &BYTES[..len])?;
            rank.device.recv()?;
        } else {
            rank.device.recv_into(&mut rank.room)?;
            rank.device.send(rank.other, TAG, &BYTES[..len])?;
        }
    }
    Ok(())
}

/// More than a ring holds, so that the sender has to wait.
fn stream(rank: &mut Rank) -> Result<()> {
    if rank.goes_first() {
        rank.device.send_batch(rank.other, (0..600).map(|_| (TAG, &BYTES[..8])))
    } else {
        (0..600).try_for_each(|_| rank.device.recv().map(drop))
    }
}

fn long_sends(rank: &mut Rank) -> Result<()> {
    rank.device.send(rank.other, TAG, &BYTES)?;
    rank.device.recv()?;
    let buffer = rank.device.buffer(LONG)?;
    let ticket = rank.device.post_send(rank.other, TAG, buffer)?;
    rank.device.recv_into(&mut rank.room)?;
    rank.device.wait(ticket)?;
    Ok(())
}

fn puts_gets_and_atomics(rank: &mut Rank) -> Result<()> {
    for len in [8, LONG] {
        let span = rank.span.slice(0..len)?;
        rank.device.put(&BYTES[..len], span)?;
        rank.device.get(&mut rank.room[..len], span)?;
        let buffer = rank.device.buffer(len)?;
        let put = rank.device.post_put(buffer, span)?;
        let buffer = rank.device.wait(put)?;
        let get = rank.device.post_get(buffer, span)?;
        rank.device.flush()?;
        rank.device.wait(get)?;
    }
    let word = rank.span.slice(0..8)?;
    rank.device.atomic(word, AtomicOp::Add(1))?;
    let atomic = rank.device.post_atomic(word, AtomicOp::Swap(0))?;
    rank.device.wait(atomic)?;
    Ok(())
}

fn scopes(rank: &mut Rank) -> Result<()> {
    rank.device.scope(|scope| {
        scope.send(rank.other, TAG, &BYTES)?;
        scope.put(&BYTES, rank.span)?;
        scope.recv_into(&mut rank.room).map(drop)
    })
}

fn barriers(rank: &mut Rank) -> Result<()> {
    rank.device.barrier()
}

fn messages_to_itself(rank: &mut Rank) -> Result<()> {
    burst_to_itself(rank, 1)
}

fn burst_to_itself(rank: &mut Rank, count: usize) -> Result<()> {
    let own = rank.device.endpoint();
    rank.device.send_batch(own, (0..count).map(|_| (TAG, &BYTES[..8])))?;
    (0..count).try_for_each(|_| rank.device.recv().map(drop))
}

fn typed_messages_and_reductions(world: &Comm) -> Result<()> {
    let (other, mut word, mut points) = (1 - world.rank(), [0u64], [[0f32; 3]; 100]);
    world.scope(|scope| scope.swap(other, TAG, &[1], &mut word))?;
    world.send(other, TAG, &points)?;
    world.recv_into(other, TAG, &mut points)?;
    world.all_reduce(1.0, Sum).and(world.barrier())
}

/// Counts the allocations of two ranks.
struct Trials {
    both: Barrier,
    reading: AtomicUsize,
    /// Each trial's, up to the first without any.
    counts: Mutex<Vec<usize>>,
}

impl Trials {
    fn new() -> Arc<Self> {
        Arc::new(Self { both: Barrier::new(2), reading: 0.into(), counts: Mutex::default() })
    }

    /// One reading for both, since they must agree on when to stop.
    fn tally(&self) -> usize {
        if self.both.wait().is_leader() {
            self.reading.store(ALLOCATIONS.load(Ordering::Relaxed), Ordering::Relaxed);
        }
        self.both.wait();
        self.reading.load(Ordering::Relaxed)
    }

    /// `rounds` must end with a barrier.
    fn run(&self, goes_first: bool, mut rounds: impl FnMut()) {
        for _ in 0..TRIALS {
            let before = self.tally();
            if goes_first {
                thread::sleep(LULL);
            }
            rounds();
            let count = self.tally() - before;
            if goes_first {
                self.counts.lock().unwrap().push(count);
            }
            if count == 0 {
                break;
            }
        }
    }
}

fn count_on_devices(changes: Changes<'_>, round: Round) -> Vec<usize> {
    let trials = Trials::new();
    let theirs = trials.clone();
    ranks(2, changes, move |job| {
        let (mut device, other) = (job.device(0).unwrap(), 1 - job.rank());
        let window = device.window(LONG).unwrap();
        let mut rank = Rank { device, other, span: window.on(other).unwrap(), room: vec![0; LONG] };
        // What a burst leaves behind must not spoil the steady state.
        burst_to_itself(&mut rank, 1000).unwrap();
        theirs.run(rank.goes_first(), || {
            (0..ROUNDS_PER_TRIAL).for_each(|_| round(&mut rank).unwrap());
            rank.device.barrier().unwrap();
        });
    });
    trials.counts.lock().unwrap().clone()
}

fn count_on_communicators() -> Vec<usize> {
    let trials = Trials::new();
    let theirs = trials.clone();
    let program = move |world: &Comm| {
        let round = |_| typed_messages_and_reductions(world).unwrap();
        theirs.run(world.rank() == 0, || (0..ROUNDS_PER_TRIAL).for_each(round));
        world.barrier()
    };
    limited(|| bytelane::run_in_process(2, program)).unwrap();
    trials.counts.lock().unwrap().clone()
}

/// One test, since the count is the whole process's.
#[test]
fn the_steady_state_allocates_nothing() {
    let rounds: [(&str, Round); 7] = [
        ("ping-pong", ping_pong),
        ("stream", stream),
        ("long sends", long_sends),
        ("puts, gets and atomics", puts_gets_and_atomics),
        ("scopes", scopes),
        ("barriers", barriers),
        ("messages to itself", messages_to_itself),
    ];
    let mut offenders = Vec::new();
    for single_copy in ["on", "off"] {
        for (name, round) in rounds {
            let counts = count_on_devices(&[("single_copy", single_copy)], round);
            if counts.last() != Some(&0) {
                offenders.push(format!("{name}, with single_copy {single_copy}: {counts:?}"));
            }
        }
    }
    assert!(offenders.is_empty(), "{offenders:#?}");
    let counts = count_on_communicators();
    assert_eq!(counts.last(), Some(&0), "{counts:?}");
    assert_ne!(ALLOCATIONS.load(Ordering::Relaxed), 0, "the allocator counts nothing");
}
