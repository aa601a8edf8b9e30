//! Allocates, frees and reuses every kind of memory, and checks every byte that the network moves.
//! A registration that outlived its memory would move the bytes of pages that have gone.

#[path = "common/ranks.rs"]
mod ranks;

use std::ops::{Deref, DerefMut};
use std::{ptr, slice, thread};

use bytelane::{Device, Job, Tag};
use bytelane_tests::{for_each_seed, limited};
use fastrand::Rng;
use rustix::mm::{self, MapFlags, ProtFlags};

#[global_allocator]
static ALLOCATOR: bytelane::Allocator = bytelane::Allocator;

/// So few that addresses recur. The longest is registered for each transfer.
const LENGTHS: [usize; 3] = [5000, 300_000, (2 << 20) + 4096];

/// More than the allocator and the pool of buffers keep of freed memory.
const SURPLUS: usize = 13 << 20;

const ROUNDS: u8 = 60;
const TAG: Tag = Tag::new(0);

/// Mapped and unmapped by system calls that no hook in the C library sees.
struct Mapped(*mut u8, usize);

impl Mapped {
    fn new(len: usize) -> Self {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: it is a new mapping.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) };
        Self(start.unwrap().cast(), len)
    }
}

impl Deref for Mapped {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is this value's.
        unsafe { slice::from_raw_parts(self.0, self.1) }
    }
}

impl DerefMut for Mapped {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { slice::from_raw_parts_mut(self.0, self.1) }
    }
}

impl Drop for Mapped {
    #[expect(clippy::disallowed_methods, reason = "programs do it")]
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { mm::munmap(self.0.cast(), self.1) }.unwrap();
    }
}

fn any_memory(rng: &mut Rng, device: &mut Device, len: usize) -> Box<dyn DerefMut<Target = [u8]>> {
    match rng.u8(..3) {
        0 => Box::new(vec![0; len]),
        1 => Box::new(Mapped::new(len)),
        _ => Box::new(device.buffer(len).unwrap()),
    }
}

/// Both ranks draw the same lengths and operations, and their own kinds of memory.
fn take_part(job: &Job, seed: u64) {
    let (mut shared, mut own) =
        (Rng::with_seed(seed), Rng::with_seed(!seed ^ u64::from(job.rank())));
    let (mut device, peer) = (job.device(0).unwrap(), 1 - job.rank());
    for round in 1..=ROUNDS {
        let (len, is_origin) = (shared.choice(LENGTHS).unwrap(), shared.u32(..2) == job.rank());
        let mut expected = vec![round; len];
        shared.fill(&mut expected[..4096]);
        let mut memory = any_memory(&mut own, &mut device, len);
        let check = |found: &[u8], what| assert!(found == expected, "{what}, in round {round}");
        match (shared.u8(..4), is_origin) {
            (0 | 1, true) => {
                memory.copy_from_slice(&expected);
                device.send(peer, TAG, &memory).unwrap();
            }
            (0, false) => check(device.recv().unwrap().bytes(), "recv"),
            (1, false) => {
                device.recv_into(&mut memory).unwrap();
                check(&memory, "recv_into");
            }
            (_, true) => {
                let span = job.open(device.recv().unwrap().bytes()).unwrap();
                device.get(&mut memory, span).unwrap();
                check(&memory, "get");
                memory.reverse();
                device.put(&memory, span).unwrap();
                device.send(peer, TAG, &[]).unwrap();
            }
            (_, false) => {
                let region = job.region(len).unwrap();
                region.write(0, &expected).unwrap();
                device.send(peer, TAG, &region.handle()).unwrap();
                device.recv().unwrap();
                region.read(0, &mut memory).unwrap();
                memory.reverse();
                check(&memory, "put");
            }
        }
        drop(memory);
        if own.u8(..8) == 0 {
            std::hint::black_box([(); 6].map(|()| Vec::<u8>::with_capacity(SURPLUS)));
        }
    }
}

fn check_on(settings: &'static [(&str, &str)]) {
    for_each_seed(1, |rng| {
        let seed = rng.u64(..);
        let jobs = ranks::builder(settings).set("shared_memory", "off").in_process(2).unwrap();
        limited(move || {
            thread::scope(|threads| {
                for job in jobs {
                    threads.spawn(move || take_part(&job, seed));
                }
            });
        });
    });
}

#[test]
fn over_tcp() {
    check_on(&[("interfaces", "lo")]);
}

#[test]
#[ignore = "needs the guest of scripts/with-soft-roce"]
fn on_verbs() {
    check_on(&[("providers", "verbs;ofi_rxm")]);
}
