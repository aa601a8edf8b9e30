//! What a fork does to the parent's blocks, and to the child's.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Read, Write, pipe};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use bytelane::raw::Posted;
use bytelane::transport::{Key, Operation};
use bytelane::{Job, Peer};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, waitpid};

use crate::node::{Node, wait_for};
use crate::ranks::{Changes, processes};
use crate::{MIB, NO_KERNEL, TAG, fallbacks, pattern, swap};

/// Runs `child` in a forked process, and `parent` meanwhile.
pub fn fork<T>(mut state: T, child: impl FnOnce(&mut T) -> bool, parent: impl FnOnce(&mut T)) -> T {
    // SAFETY: no other thread holds a lock that the children need, and they end without unwinding.
    let Some(pid) = Pid::from_raw(unsafe { libc::fork() }) else {
        _ = set_parent_process_death_signal(Some(Signal::KILL));
        let failed = !child(&mut state);
        // SAFETY: always.
        unsafe { libc::_exit(failed.into()) }
    };
    parent(&mut state);
    let (_, status) = waitpid(Some(pid), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
    state
}

fn fork_briefly() {
    fork((), |()| true, |()| {});
}

/// Runs `work` while another thread repeats `disturb`.
fn meanwhile(mut disturb: impl FnMut() + Send, work: impl FnOnce()) {
    struct Over<'a>(&'a AtomicBool);
    impl Drop for Over<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|threads| {
        threads.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                disturb();
            }
        });
        let _over = Over(&is_over);
        work();
    });
}

/// The length of the heap's file and the memory in it, in MiB.
fn heap_file_mib() -> (usize, usize) {
    let is_heap = |fd: &PathBuf| {
        fs::read_link(fd).is_ok_and(|file| file.to_string_lossy().contains("bytelane-heap"))
    };
    let mut open = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let file = fs::metadata(open.find(is_heap).unwrap()).unwrap();
    (file.len() as usize / MIB, file.blocks() as usize * 512 / MIB)
}

#[test]
fn parent_and_child_never_see_each_others_writes() {
    processes(2, &[], NO_KERNEL, |job| {
        let mut device = job.device(0).unwrap();
        swap(&mut device, &job, MIB);
        let (mut written, mut tell) = pipe().unwrap();
        let child = |[kept, freed, untouched]: &mut [Vec<u8>; 3]| {
            let as_at_the_fork = written.read(&mut [0]).is_ok()
                && (*kept == pattern(1, MIB) && *freed == pattern(2, 100 * MIB))
                && *untouched == vec![0; MIB];
            kept.fill(8);
            *freed = Vec::new();
            as_at_the_fork && black_box(vec![0u8; 100 * MIB]) == vec![0; 100 * MIB]
        };
        let parent = |[kept, freed, untouched]: &mut [Vec<u8>; 3]| {
            (_, *freed, _) = (kept.fill(9), Vec::new(), untouched.fill(9));
            tell.write_all(&[0]).unwrap();
        };
        let blocks = [pattern(1, MIB), pattern(2, 100 * MIB), vec![0; MIB]];
        let [kept, ..] = fork(blocks, child, parent);
        assert!(kept == vec![9; MIB]);
        swap(&mut device, &job, MIB);
        assert_eq!(fallbacks(&mut device), 0);
    });
}

#[test]
fn a_forked_child_does_not_offer_its_parents_heap() {
    processes(1, &[], &[], |_job| {
        let child = |bytes: &mut Vec<u8>| {
            bytes.fill(5);
            let jobs = Job::in_process(2).unwrap();
            let [mut zero, mut one] = [0, 1].map(|rank| jobs[rank].device(0).unwrap());
            thread::scope(|threads| {
                threads.spawn(|| zero.send(1, TAG, bytes).unwrap());
                one.recv().unwrap().bytes() == [5].repeat(MIB)
            })
        };
        fork(pattern(0, MIB), child, |_| {});
    });
}

/// Counts a writer's rounds in ordinary memory. Zero if there is no writer.
static ROUNDS: AtomicU64 = AtomicU64::new(0);

/// Lets the writer work between the heap's handler and the fork, by registering before the heap does.
#[used]
// SAFETY: the section holds functions that are called once, and this one ignores their arguments.
#[unsafe(link_section = ".init_array.00200")]
static DELAY_FORKS: extern "C" fn() = {
    extern "C" fn delay() {
        let before = ROUNDS.load(Ordering::SeqCst);
        while before > 0 && ROUNDS.load(Ordering::SeqCst) < before + 3 {
            thread::yield_now();
        }
    }
    extern "C" fn register() {
        // SAFETY: the handler does not unwind.
        unsafe { libc::pthread_atfork(Some(delay), None, None) };
    }
    register
};

pub fn counters() -> Vec<AtomicU64> {
    Vec::from_iter((0..MIB / 8).map(|_| AtomicU64::new(0)))
}

/// Forks while another thread counts at both ends of `words`.
pub fn assert_children_see_one_instant(words: &[AtomicU64]) {
    let counters = [&words[0], &words[words.len() - 1], &ROUNDS];
    counters.iter().for_each(|counter| counter.store(1, Ordering::SeqCst));
    let read = || counters.map(|counter| counter.load(Ordering::SeqCst));
    let count = || _ = counters.map(|counter| counter.fetch_add(1, Ordering::SeqCst));
    let is_whole = |(): &mut ()| {
        let [first, last, rounds] = read();
        [first, last].iter().all(|end| (rounds..=rounds + 1).contains(end))
    };
    meanwhile(count, || (0..2).for_each(|_| fork((), is_whole, |()| {})));
    assert_eq!(read()[..2], [ROUNDS.swap(0, Ordering::SeqCst); 2]);
}

#[test]
fn a_child_sees_one_instant_and_the_parent_loses_no_write() {
    processes(1, &[], &[], |_job| {
        (0..10).for_each(|_| assert_children_see_one_instant(&counters()));
    });
}

#[test]
fn a_grandchild_keeps_its_blocks_after_its_parent_has_gone() {
    processes(1, &[], &[], |_job| {
        let ((mut churned, mut tell), (mut verdict, answer)) = (pipe().unwrap(), pipe().unwrap());
        let child = |[filled, untouched]: &mut [Vec<u8>; 2]| {
            // SAFETY: this process has one thread, and its child ends without unwinding.
            if unsafe { libc::fork() } == 0 {
                let is_intact = churned.read(&mut [0]).is_ok()
                    && *filled == pattern(1, 20 * MIB)
                    && *untouched == vec![0; 20 * MIB];
                _ = (&answer).write(&[is_intact.into()]);
            }
            true
        };
        drop(fork([pattern(1, 20 * MIB), vec![0; 20 * MIB]], child, |_| {}));
        drop(answer);
        for round in 0..3 {
            let _blocks = black_box([(); 3].map(|()| vec![round; 20 * MIB]));
            fork_briefly();
        }
        tell.write_all(&[0]).unwrap();
        let mut is_intact = [0];
        verdict.read_exact(&mut is_intact).unwrap();
        assert_eq!(is_intact, [1]);
    });
}

fn blocks_move_both_ways_after_a_fork(changes: Changes<'_>) {
    processes(2, &[], changes, |job| {
        let (mut device, own, other) = (job.device(0).unwrap(), job.rank(), 1 - job.rank());
        let (mut outgoing, mut incoming) = (pattern(7, 5 * MIB), pattern(8, 5 * MIB));
        for round in 0..3 {
            fork_briefly();
            outgoing.copy_from_slice(&pattern(round + own as usize, 5 * MIB));
            incoming.fill(0);
            let swapped = device.scope(|scope| {
                scope.send(other, TAG, &outgoing)?;
                scope.recv_into(&mut incoming)
            });
            swapped.unwrap();
            assert!(incoming == pattern(round + other as usize, 5 * MIB));
        }
        meanwhile(fork_briefly, || {
            (0..20).for_each(|more| swap(&mut device, &job, 2 * MIB + more))
        });
        device.barrier().unwrap();
    });
}

#[test]
fn messages_are_right_after_and_during_forks() {
    blocks_move_both_ways_after_a_fork(&[]);
}

#[test]
fn messages_are_right_after_and_during_forks_without_the_kernel() {
    blocks_move_both_ways_after_a_fork(NO_KERNEL);
}

/// # Safety
/// The operation's memory must be valid at both ends.
pub unsafe fn complete(origin: &mut Node, peer: Peer, operation: Operation) {
    // SAFETY: the caller's promise, and the operation is waited for.
    if let Posted::Pending = unsafe { origin.device.post(peer, operation, 0) }.unwrap() {
        origin.completion().result.unwrap();
    }
}

/// Each page is written after a fork. If it is private, it then stops showing what is put into the file.
pub fn put_and_get_during_forks(origin: &mut Node, target: &Node, len: usize, seed: usize) {
    let (peer, local_key) = (origin.connect(&target.address()), Key::ADDRESS_SPACE);
    // SAFETY: the operations lie in these blocks.
    let mut run = |operation| unsafe { complete(origin, peer, operation) };
    let (mut block, mut got, bytes) = (vec![1u8; len], vec![0; len], pattern(seed, len));
    // SAFETY: the block outlives its registration.
    let region = unsafe { target.engine.register(&raw mut block[..]) }.unwrap();
    let addresses = [&mut block, &mut got].map(|block| block.as_mut_ptr().expose_provenance());
    let fork_and_write = || {
        fork_briefly();
        for address in addresses {
            // SAFETY: this advice changes no contents.
            unsafe { libc::madvise(address as *mut _, len, libc::MADV_POPULATE_WRITE) };
        }
    };
    meanwhile(fork_and_write, || {
        for bytes in [&vec![2; len], &bytes].repeat(2) {
            run(Operation::Put { from: &bytes[..], local_key, to: region.start() });
            run(Operation::Get { from: region.start(), to: &mut got[..], local_key });
            assert!(got == *bytes);
        }
    });
    drop(region);
    assert!(block == bytes);
}

#[test]
fn puts_and_gets_are_right_after_and_during_forks() {
    processes(1, &[], &[], |_job| {
        let (mut origin, target) = (Node::start(&[]), Node::start(&[]));
        (0..20).for_each(|seed| put_and_get_during_forks(&mut origin, &target, 4 * MIB, seed));
    });
}

#[test]
fn frequent_forks_leak_neither_memory_nor_addresses() {
    processes(1, &[], &[], |_job| {
        let mut _block;
        for _ in 0..30 {
            _block = black_box(vec![1u8; 2 * MIB]);
            fork_briefly();
        }
        let (len, memory) = heap_file_mib();
        assert!(len <= 100 && memory <= 6, "{memory} MiB in {len}");
    });
}

#[test]
fn a_block_that_outlives_the_child_is_not_kept_twice() {
    processes(1, &[], &[], |_job| {
        let blocks = [vec![1u8; 40 * MIB], vec![1; 40 * MIB]];
        let [mut kept, freed] = fork(blocks, |_| true, |_| {});
        kept[..20 * MIB].fill(2);
        drop(freed);
        assert!(heap_file_mib().1 < 45);
        wait_for("the file's copy to be freed", || {
            thread::sleep(Duration::from_millis(50));
            black_box(Vec::<u8>::with_capacity(MIB));
            (heap_file_mib().1 < 5).then_some(())
        });
        assert!(kept == [vec![2; 20 * MIB], vec![1; 20 * MIB]].concat());
    });
}

/// A pipe that is given pages stands in for a device that another library has had pin them.
pub fn assert_pinned_pages_stay_the_parents<T>(open_sign: impl FnOnce() -> io::Result<T>) {
    let earlier = fork(pattern(1, MIB), |_| true, |_| {});
    let (_sign, (mut device, pins)) = (open_sign().unwrap(), pipe().unwrap());
    let mut pinned = pattern(2, MIB);
    let page = libc::iovec { iov_base: pinned.as_mut_ptr().cast(), iov_len: 8 };
    // SAFETY: the block outlives the pipe's use of it.
    assert_eq!(unsafe { libc::vmsplice(pins.as_raw_fd(), &page, 1, 0) }, 8);

    let (mut written, mut tell) = pipe().unwrap();
    let child = |blocks: &mut [Vec<u8>; 2]| {
        written.read(&mut [0]).is_ok() && *blocks == [pattern(1, MIB), pattern(2, MIB)]
    };
    let _blocks = fork([earlier, pinned], child, |blocks| {
        blocks.iter_mut().for_each(|block| block.fill(9));
        tell.write_all(&[0]).unwrap();
    });
    let mut seen = [0; 8];
    device.read_exact(&mut seen).unwrap();
    assert_eq!(seen, [9; 8]);
}

/// A folder under `/dev` stands in for the driver.
#[test]
fn pages_that_a_device_may_have_pinned_stay_the_parents() {
    processes(1, &[], &[], |_job| assert_pinned_pages_stay_the_parents(|| File::open("/dev/pts")));
}

/// A pipe takes the flag, which not every file system does.
#[test]
fn pages_that_direct_io_may_have_pinned_stay_the_parents() {
    let open = || pipe().inspect(|(end, _)| fcntl_setfl(end, OFlags::DIRECT).unwrap());
    processes(1, &[], &[], move |_job| assert_pinned_pages_stay_the_parents(open));
}
