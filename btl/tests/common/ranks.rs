//! Jobs whose ranks are threads.

use std::thread;

use bytelane::{Job, JobBuilder};

use crate::time_limit::limited;

pub type Changes<'a> = &'a [(&'a str, &'a str)];

pub fn builder(changes: Changes<'_>) -> JobBuilder {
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
