//! What providers do that their attributes do not say.

use std::time::Duration;
use std::{mem, process, thread};

use bytelane::{Error, Tag};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::time::{ClockId, clock_gettime};

use crate::ranks::{builder, ranks};
use crate::registration::{details, with_window};
use crate::shim::obeying;
use crate::{CXI, EFA, MIB, NETWORK};

const TAG: Tag = Tag::new(1);

/// Two ranks that have exchanged a message, and so have a link.
fn linked(peer_timeout: &str) -> Vec<bytelane::Job> {
    let jobs = builder(NETWORK).set("peer_timeout", peer_timeout).in_process(2).unwrap();
    jobs[0].device(0).unwrap().send(1, TAG, b"hello").unwrap();
    assert_eq!(jobs[1].device(0).unwrap().recv().unwrap().bytes(), b"hello");
    jobs
}

#[test]
fn a_put_that_the_provider_never_ends_fails_after_the_deadline() {
    obeying(&format!("{EFA} swallow_writes"), || {
        let jobs = linked("1s");
        let region = jobs[1].region(7).unwrap();
        let span = jobs[0].open(&region.handle()).unwrap();
        let error = jobs[0].device(0).unwrap().put(b"swallow", span).unwrap_err();
        assert!(matches!(error, Error::PeerLost { .. }), "{error}");
    });
}

#[test]
fn an_idle_link_without_a_connection_never_expires() {
    obeying(EFA, || {
        let jobs = linked("1s");
        thread::sleep(Duration::from_secs(2));
        jobs[1].device(0).unwrap().send(0, TAG, b"later").unwrap();
        assert_eq!(jobs[0].device(0).unwrap().recv().unwrap().bytes(), b"later");
    });
}

#[test]
fn a_receiver_that_says_nothing_is_not_lost() {
    obeying(EFA, || {
        let jobs = linked("1s");
        let [mut near, mut far] = [0, 1].map(|rank| jobs[rank].device(0).unwrap());
        for number in 0..100 {
            near.send(1, TAG, &[number]).unwrap();
            assert_eq!(far.recv().unwrap().bytes(), [number]);
            thread::sleep(Duration::from_millis(25));
        }
    });
}

#[test]
fn a_sender_that_lacks_credit_waits_for_a_busy_peer() {
    obeying(EFA, || {
        let changes = [NETWORK, &[("peer_timeout", "1s"), ("set_aside", "0")]].concat();
        ranks(2, &changes, |job| {
            let mut device = job.device(0).unwrap();
            if job.rank() == 0 {
                return (0..200).for_each(|_| device.send(1, TAG, &[7; 30_000]).unwrap());
            }
            thread::sleep(Duration::from_millis(2500));
            (0..200).for_each(|_| assert_eq!(device.recv().unwrap().bytes(), [7; 30_000]));
        });
    });
}

#[test]
fn a_descriptor_that_stays_readable_keeps_no_thread_awake() {
    obeying(EFA, || {
        let (jobs, wait) = (linked("60s"), Duration::from_secs(2));
        let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
        let (mut device, before) = (jobs[0].device(0).unwrap(), used());
        device.set_timeout(Some(wait));
        assert!(matches!(device.recv(), Err(Error::Timeout(_))));
        assert!(used() - before < wait / 8, "{:?} of CPU time", used() - before);
    });
}

#[test]
fn a_put_from_read_only_memory_arrives() {
    static CONSTANT: [u8; 3 * MIB] = [7; 3 * MIB];
    // The first refuses to register it, and the second to post it.
    for rules in [format!("{CXI} writable"), "tcp;ofi_rxm writable".into()] {
        obeying(&rules, || {
            with_window(CONSTANT.len(), |job, device, window| {
                for len in [1000, CONSTANT.len()] {
                    let (mut found, window) = (vec![0; len], window.slice(0..len).unwrap());
                    device.put(&CONSTANT[..len], window).unwrap();
                    device.get(&mut found, window).unwrap();
                    assert!(found == CONSTANT[..len]);
                }
                assert!(details(job).contains("copied"), "{}", details(job));
            });
        });
    }
}

#[test]
fn a_forked_child_has_all_of_its_heap() {
    obeying(&format!("{EFA} dont_fork"), || {
        // With no threshold for mapping, frames lie among the other blocks.
        // SAFETY: it only sets a parameter.
        unsafe { libc::mallopt(libc::M_MMAP_MAX, 0) };
        let before = Vec::from_iter((0..1000).map(|_| vec![1_u8; 100]));
        let _jobs = linked("60s");
        let after = Vec::from_iter((0..10_000).map(|_| vec![1_u8; 100]));
        // SAFETY: the child only reads and frees memory, and exits.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let sum: usize = before.into_iter().chain(after).flatten().map(usize::from).sum();
            // SAFETY: it ends the process.
            unsafe { libc::_exit((sum != 1_100_000).into()) };
        }
        let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0), "{status:?}");
    });
}

#[test]
fn no_thread_polls_while_the_library_is_torn_down() {
    obeying(&format!("{EFA} slow_teardown"), || {
        let jobs = linked("60s");
        let mut device = jobs[0].device(0).unwrap();
        thread::spawn(move || device.recv().map(drop));
        mem::forget(jobs);
        process::exit(0);
    });
}
