//! Jobs of the safe API, whose ranks are threads or processes.

#![allow(dead_code, reason = "each suite uses a part")]

use std::thread;

use bytelane::{Job, JobBuilder};
use bytelane_tests::{limited, with_victims};

pub type Changes<'a> = &'a [(&'a str, &'a str)];

pub fn builder(changes: Changes<'_>) -> JobBuilder {
    changes.iter().fold(Job::builder(), |builder, (name, value)| builder.set(name, value))
}

/// Runs `body` on every rank, each a thread, and then has the rank leave.
pub fn ranks(size: u32, changes: Changes<'_>, body: impl Fn(&Job) + Send + Sync + 'static) {
    let jobs = builder(changes).in_process(size).unwrap();
    limited(move || {
        thread::scope(|threads| {
            for job in jobs {
                threads.spawn(|| {
                    body(&job);
                    job.leave().unwrap();
                });
            }
        });
    });
}

/// Runs `body` on every rank, each a process. See [`with_victims`].
pub fn processes(
    size: u32,
    victims: &'static [u32],
    changes: Changes<'_>,
    body: impl FnOnce(Job) + Send + 'static,
) {
    let builder = builder(changes);
    with_victims(size, victims, || body(builder.join().unwrap()));
}
