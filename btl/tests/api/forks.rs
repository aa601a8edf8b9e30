//! Programs that fork.

use std::fs::File;
use std::time::{Duration, Instant};
use std::{iter, process, thread};

use bytelane::Error;
use bytelane_tests::die;
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, setrlimit, waitpid};

use crate::ranks::{Changes, processes};
use crate::support::*;

/// None in the child.
fn fork() -> Option<Pid> {
    // SAFETY: the children here only drop things, sleep and exit.
    Pid::from_raw(unsafe { libc::fork() })
}

fn children_drop_everything(changes: Changes<'_>) {
    processes(2, &[], changes, |job| {
        let (mut device, other) = (job.device(0).unwrap(), 1 - job.rank());
        let window = device.window(LONG).unwrap();
        for round in 0..20 {
            let buffer = buffer_of(&mut device, payload(round, LONG));
            let ticket = device.post_send(other, TAG, buffer).unwrap();
            device.send(other, TAG, payload(round, KIB)).unwrap();
            expect(&mut device, payload(round, LONG));
            expect(&mut device, payload(round, KIB));
            let Some(child) = fork() else {
                drop((window, device, job));
                process::exit(0);
            };
            device.put(payload(round, LONG), window.on(other).unwrap()).unwrap();
            let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
            assert_eq!(status.exit_status(), Some(0));
            device.wait(ticket).unwrap();
            device.barrier().unwrap();
            assert_same(&contents(&window), payload(round, LONG));
            device.barrier().unwrap();
        }
        drop(device);
        job.leave().unwrap();
    });
}

#[test]
fn a_child_that_drops_the_job_tears_nothing_down() {
    children_drop_everything(&[]);
}

#[test]
fn a_child_that_drops_the_job_leaves_the_network_alone() {
    children_drop_everything(NETWORK);
}

#[test]
fn a_child_that_lives_on_does_not_hide_its_parents_death() {
    const CHILDS_LIFE: Duration = Duration::from_secs(8);
    processes(2, &[1], &[], |job| {
        let mut device = job.device(0).unwrap();
        device.barrier().unwrap();
        if job.rank() == 1 {
            // Even with no descriptor to spare.
            let limit = Some(256);
            setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit }).unwrap();
            let _all = Vec::from_iter(iter::from_fn(|| File::open("/dev/null").ok()));
            if fork().is_none() {
                // SAFETY: the launcher would wait for this socket, and nothing here uses it.
                unsafe { libc::close(0) };
                thread::sleep(CHILDS_LIFE);
                process::exit(0);
            }
            die();
        }
        let start = Instant::now();
        let error = device.recv().unwrap_err();
        assert!(matches!(error, Error::PeerLost { .. }) && start.elapsed() < CHILDS_LIFE / 2);
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        assert!(
            error.to_string().contains(&format!("on {host}, its process has ended")),
            "{error}"
        );
    });
}
