//! The program's signals interrupt system calls, and must not keep them from ending.

use std::os::unix::thread::JoinHandleExt;
use std::thread;
use std::time::Duration;

use bytelane::{Job, Tag};
use bytelane_tests::limited;

use crate::node::Changes;

// The guest has Linux 6.1, in which a signal undoes all that `fallocate` has done.
on_each_provider!(verbs too: a_long_message_arrives_under_a_fast_timer);

fn a_long_message_arrives_under_a_fast_timer(network: Changes) {
    const LEN: usize = 64 << 20;
    extern "C" fn tick(_: i32) {}
    limited(move || {
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGUSR1, tick as *const () as usize) };
        let builder =
            network.iter().fold(Job::builder(), |job, (name, value)| job.set(name, value));
        let jobs = builder.in_process(2).unwrap();
        let [mut near, mut far] = [0, 1].map(|rank| jobs[rank].device(0).unwrap());
        let sender = thread::spawn(move || near.send(1, Tag::new(0), &vec![7; LEN]).unwrap());
        let receiver = thread::spawn(move || far.recv().unwrap().bytes() == vec![7; LEN]);
        while !receiver.is_finished() {
            // SAFETY: the thread has not been joined.
            unsafe { libc::pthread_kill(receiver.as_pthread_t(), libc::SIGUSR1) };
            thread::sleep(Duration::from_millis(2));
        }
        assert!(receiver.join().unwrap());
        sender.join().unwrap();
    });
}
