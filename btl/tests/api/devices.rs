//! Several devices to a rank.

use std::collections::HashSet;
use std::{fs, thread};

use bytelane::{Device, Endpoint, Error, Job, Tag};

use crate::ranks::{processes, ranks};
use crate::support::*;

/// Every device sends a short and a long message to every device, itself included.
fn exchange_among(job: &Job, everyone: &[Endpoint]) {
    let seed = |from: Endpoint| 128 * from.rank as usize + usize::from(from.device);
    let exchange = |mut device: Device| {
        let own = device.endpoint();
        for (&to, len) in everyone.iter().flat_map(|to| [(to, 8), (to, LONG)]) {
            device.send(to, Tag::new(to.device), payload(seed(own), len)).unwrap();
        }
        let mut seen = HashSet::new();
        for _ in 0..2 * everyone.len() {
            let message = device.recv().unwrap();
            let len = if seen.insert(message.source()) { 8 } else { LONG };
            assert_eq!(message.tag().get(), own.device);
            assert_same(message.bytes(), payload(seed(message.source()), len));
        }
        assert_eq!(seen, everyone.iter().copied().collect());
        device.close().unwrap();
    };
    thread::scope(|threads| {
        for index in 0..job.devices() {
            let device = job.device(index).unwrap();
            threads.spawn(|| exchange(device));
        }
    });
}

#[test]
fn any_device_reaches_any_device() {
    let everyone: Vec<_> = (0..9).map(|n| Endpoint { rank: n / 3, device: n as u16 % 3 }).collect();
    ranks(3, &[("devices", "3")], move |job| exchange_among(job, &everyone));
}

#[test]
fn ranks_with_different_device_counts_interoperate() {
    let is_second = std::env::var("PMI_RANK").is_ok_and(|rank| rank == "1");
    processes(2, &[], &[("devices", if is_second { "3" } else { "1" })], |job| {
        exchange_among(&job, &[(0, 0), (1, 0), (1, 1), (1, 2)].map(Endpoint::from));
        let window = job.device(0).unwrap().window(1).unwrap();
        let mut last = job.device(job.devices() - 1).unwrap();
        last.put(&[job.devices() as u8], window.on(1 - job.rank()).unwrap()).unwrap();
        drop(last);
        job.device(0).unwrap().barrier().unwrap();
        assert_eq!(contents(&window), [if job.rank() == 0 { 3 } else { 1 }]);
        job.leave().unwrap();
    });
}

#[test]
fn a_device_has_one_holder_at_a_time() {
    ranks(1, &[("devices", "2")], |job| {
        let (first, second) = (job.device(0).unwrap(), job.device(1).unwrap());
        assert_ne!(first.id(), second.id());
        assert_matches!(job.device(1), Err(Error::Invalid(_)));
        assert_matches!(job.device(2), Err(Error::Invalid(_)));
        drop(second);
        assert_eq!(job.device(1).unwrap().endpoint(), Endpoint { rank: 0, device: 1 });
    });
}

#[test]
fn a_device_that_nobody_has_taken_yet_collects_messages() {
    pair(&[("devices", "2")], |Pair { jobs, mut zero, .. }| {
        zero.send((1, 1), TAG, b"early").unwrap();
        Receiving::InPlace.expect(&mut jobs[1].device(1).unwrap(), 0, TAG, b"early");
    });
}

#[test]
fn a_parked_device_keeps_its_messages_and_operations() {
    pair(&[], |Pair { jobs, mut zero, mut one }| {
        let lengths = [8, LONG, KIB, LONG, 8, LONG];
        let mut tickets = Vec::new();
        for (seed, len) in lengths.into_iter().enumerate() {
            let buffer = buffer_of(&mut zero, payload(seed, len));
            tickets.push(zero.post_send(1, TAG, buffer).unwrap());
            if seed == 3 {
                // Those so far are set aside, and the rest stay where they are.
                one.try_flush();
            }
        }
        drop((zero, one));
        for (seed, len) in lengths.into_iter().enumerate() {
            expect(&mut jobs[1].device(0).unwrap(), payload(seed, len));
            let buffer = jobs[0].device(0).unwrap().wait(tickets[seed]).unwrap();
            assert_same(&buffer, payload(seed, len));
        }
    });
}

#[test]
fn the_next_holder_inherits_no_time_out() {
    pair(&[], |Pair { jobs, mut zero, mut one }| {
        one.set_timeout(Some(BRIEF / 10));
        drop(one);
        let sender = thread::spawn(move || {
            thread::sleep(3 * BRIEF);
            zero.send(1, TAG, b"late").unwrap();
        });
        expect(&mut jobs[1].device(0).unwrap(), b"late");
        sender.join().unwrap();
    });
}

/// The signals that the thread of this name blocks, once there is one.
fn mask_of(name: &str) -> u64 {
    loop {
        let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
        let mut statuses = threads.flat_map(|it| fs::read_to_string(it.path().join("status")));
        if let Some(status) = statuses.find(|it| it.starts_with(&format!("Name:\t{name}\n"))) {
            let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:\t"));
            return u64::from_str_radix(mask.unwrap(), 16).unwrap();
        }
        thread::yield_now();
    }
}

#[test]
fn no_thread_of_the_library_takes_the_programs_signals() {
    processes(1, &[], &[], |_job| {
        let mut jobs = Job::builder().devices(2).in_process(2).unwrap();
        let (first, last) = (jobs.remove(0), jobs.remove(0));
        let leaving = thread::spawn(|| first.leave());
        for name in ["bytelane", "bytelane-watch", "bytelane-leave"] {
            let blocks = |signal: i32| mask_of(name) >> (signal - 1) & 1 == 1;
            assert!(blocks(libc::SIGALRM) && !blocks(libc::SIGSEGV), "{name}");
        }
        last.leave().unwrap();
        leaving.join().unwrap().unwrap();
    });
}

#[test]
fn leaving_releases_a_peer_whose_send_waits_for_any_device() {
    ranks(2, &[("devices", "3")], |job| {
        if job.rank() == 0 {
            let mut device = job.device(0).unwrap();
            for len in [KIB; 1000].into_iter().chain([LONG; 3]) {
                device.send((1, 2), TAG, payload(0, len)).unwrap();
            }
        }
    });
}
