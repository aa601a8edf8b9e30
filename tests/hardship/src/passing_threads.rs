//! The twin of `passing_threads.c`. Here each thread ends by a panic in a handler, with a device in
//! its hands.

use std::{panic, thread};

use bytelane::{Job, Result};

use crate::payload::{Payload, TAG};

const GENERATIONS: usize = 50;
const LENS: [usize; 3] = [8, 20 << 10, 300 << 10];

/// What a handler panics with, unlike a failed check.
struct OnPurpose;

pub fn run() -> Result<()> {
    let job = Job::builder().devices(LENS.len() as u16).join()?;
    for generation in 0..GENERATIONS {
        thread::scope(|threads| {
            let job = &job;
            let started =
                [0, 1, 2].map(|index| threads.spawn(move || carry_on(job, index, generation)));
            for thread in started {
                let ending = thread.join().map(|result| result.unwrap());
                assert!(ending.is_err_and(|panic| panic.is::<OnPurpose>()));
            }
        });
    }
    job.leave()
}

fn carry_on(job: &Job, index: u16, generation: usize) -> Result<()> {
    let (mut device, peer, len) = (job.device(index)?, 1 - job.rank(), LENS[usize::from(index)]);
    let mut buffer = device.buffer(len)?;
    Payload(job.rank(), index.into(), generation).fill(&mut buffer);
    let _abandoned = device.post_send((peer, index), TAG, buffer)?;
    loop {
        device.try_recv_batch(1, |message| {
            Payload(peer, index.into(), generation).check(message.bytes(), len);
            panic::resume_unwind(Box::new(OnPurpose));
        })?;
        thread::yield_now();
    }
}
