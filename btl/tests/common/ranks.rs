//! Jobs whose ranks are threads.

use std::thread;

use bytelane::{Job, JobBuilder};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::time_limit::limited;

pub type Changes<'a> = &'a [(&'a str, &'a str)];

pub fn builder(changes: Changes<'_>) -> JobBuilder {
    // Many tests at once, each with many ranks, need more than the usual 1024 files.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    changes.iter().fold(Job::builder(), |builder, (name, value)| builder.set(name, value))
}

/// Runs `body` on every rank, and then has the rank leave.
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
