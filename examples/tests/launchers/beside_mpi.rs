//! MPI's progress while a rank is blocked in a job that it joined through MPI.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use bytelane::{Device, Error, Job, Tag};
use bytelane_tests::{Launch, Launcher};
use mpi::collective::{UnsafeUserOperation, reduce_local_into};
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use mpi::{Threading, ffi};

const TAG: Tag = Tag::new(1);
const LEN: usize = 1 << 20;

static PROBES: AtomicUsize = AtomicUsize::new(0);

/// Counts the calls, through MPI's profiling interface.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Iprobe(
    source: c_int,
    tag: c_int,
    communicator: ffi::MPI_Comm,
    found: *mut c_int,
    status: *mut ffi::MPI_Status,
) -> c_int {
    PROBES.fetch_add(1, Ordering::Relaxed);
    // SAFETY: the arguments are the caller's.
    unsafe { ffi::PMPI_Iprobe(source, tag, communicator, found, status) }
}

fn calls_mpi_while_blocked(device: &mut Device) -> bool {
    let before = PROBES.load(Ordering::Relaxed);
    assert!(matches!(device.recv_timeout(Duration::from_millis(50)), Err(Error::Timeout(_))));
    PROBES.load(Ordering::Relaxed) > before
}

/// The tcp BTL moves a long message only while its sender calls MPI.
fn on_tcp(ranks: usize, rank: impl FnOnce()) {
    let launch = Launch::new(Launcher::Mpirun, ranks).env("OMPI_MCA_btl", "self,tcp");
    let answers = launch.answers(|| {
        rank();
        "done".into()
    });
    assert!(answers.is_none_or(|answers| answers.len() == ranks));
}

/// Rank 0 starts a send in MPI before its `step`, and rank 1 finishes the receive before its own.
fn behind_an_mpi_message(world: &SimpleCommunicator, step: impl FnOnce()) {
    let message = vec![7u8; LEN];
    if world.rank() == 0 {
        mpi::request::scope(|scope| {
            let request = world.process_at_rank(1).immediate_send(scope, &message);
            step();
            request.wait();
        });
    } else {
        assert!(world.process_at_rank(0).receive_vec::<u8>().0 == message);
        step();
    }
}

#[test]
fn every_kind_of_wait_lets_an_mpi_send_finish() {
    on_tcp(2, || {
        let universe = mpi::initialize().unwrap();
        let (world, own) = (universe.world(), SimpleCommunicator::self_comm());
        // The communicator is freed at once, and these messages wait throughout.
        let job = Job::join_mpi(&world.duplicate()).unwrap();
        world.this_process().send_with_tag(&1u8, 9);
        own.this_process().send(&2u8);

        let (mut device, other) = (job.device(0).unwrap(), 1 - job.rank());
        for (sender, len) in [(1, 8), (0, LEN)] {
            behind_an_mpi_message(&world, || match job.rank() == sender {
                true => device.send(other, TAG, &vec![3; len]).unwrap(),
                false => assert_eq!(device.recv().unwrap().bytes().len(), len),
            });
        }
        behind_an_mpi_message(&world, || device.barrier().unwrap());
        device.close().unwrap();
        behind_an_mpi_message(&world, || job.leave().unwrap());

        assert_eq!(world.this_process().receive_with_tag::<u8>(9).0, 1);
        assert_eq!(own.this_process().receive::<u8>().0, 2);
    });
}

#[test]
fn only_the_thread_that_joined_calls_mpi_and_only_until_it_is_finalized() {
    on_tcp(1, || {
        let (universe, _) = mpi::initialize_with_threading(Threading::Funneled).unwrap();
        let job = Job::join_mpi(&universe.world()).unwrap();
        let mut device = job.device(0).unwrap();
        assert!(calls_mpi_while_blocked(&mut device));
        thread::scope(|threads| {
            threads.spawn(|| assert!(!calls_mpi_while_blocked(&mut device)));
        });
        drop(universe);
        assert!(!calls_mpi_while_blocked(&mut device));
        device.close().unwrap();
        job.leave().unwrap();
    });
}

#[test]
fn mpi_may_be_finalized_while_the_thread_that_joined_is_blocked() {
    on_tcp(1, || {
        let (universe, _) = mpi::initialize_with_threading(Threading::Multiple).unwrap();
        let (tell, wakers) = mpsc::channel();
        let blocked = thread::spawn(move || {
            let job = Job::join_mpi(&SimpleCommunicator::world()).unwrap();
            let mut device = job.device(0).unwrap();
            assert!(calls_mpi_while_blocked(&mut device));
            tell.send(device.waker()).unwrap();
            assert!(matches!(device.recv(), Err(Error::Woken)));
        });
        let waker = wakers.recv().unwrap();
        drop(universe);
        waker.wake();
        blocked.join().unwrap();
    });
}

#[test]
fn threads_that_take_turns_at_mpi_are_not_disturbed() {
    on_tcp(1, || {
        let (universe, _) = mpi::initialize_with_threading(Threading::Serialized).unwrap();
        let job = Job::join_mpi(&universe.world()).unwrap();
        assert!(!calls_mpi_while_blocked(&mut job.device(0).unwrap()));
    });
}

#[test]
fn a_callback_that_blocks_does_not_enter_mpi_again() {
    static DEVICE: Mutex<Option<Device>> = Mutex::new(None);
    extern "C" fn reduce(
        _: *mut std::ffi::c_void,
        _: *mut std::ffi::c_void,
        _: *mut c_int,
        _: *mut ffi::MPI_Datatype,
    ) {
        assert!(!calls_mpi_while_blocked(&mut DEVICE.lock().unwrap().take().unwrap()));
    }
    on_tcp(1, || {
        let universe = mpi::initialize().unwrap();
        let job = Job::join_mpi(&universe.world()).unwrap();
        *DEVICE.lock().unwrap() = job.device(0).ok();
        // SAFETY: the function touches none of its arguments.
        let operation = unsafe { UnsafeUserOperation::commutative(reduce) };
        reduce_local_into(&1, &mut 2, &operation);
        assert!(calls_mpi_while_blocked(&mut job.device(0).unwrap()));
    });
}

#[test]
fn a_blocked_thread_sleeps_between_its_calls_of_mpi() {
    on_tcp(1, || {
        let universe = mpi::initialize().unwrap();
        let job = Job::join_mpi(&universe.world()).unwrap();
        let mut device = job.device(0).unwrap();
        let nanoseconds_run = || {
            let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
            statistics.split(' ').next().unwrap().parse().unwrap()
        };
        let (start, before): (_, u64) = (Instant::now(), nanoseconds_run());
        device.recv_timeout(Duration::from_secs(2)).unwrap_err();
        let busy = Duration::from_nanos(nanoseconds_run() - before);
        assert!(busy < start.elapsed() / 2, "it ran for {busy:?}");
    });
}
