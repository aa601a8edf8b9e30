//! The communication: the strips form a ring, and swap their edge rows before each step.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytelane::{Device, Endpoint, Job, Tag};
use zerocopy::{FromZeros, IntoBytes};

use crate::strip::{Row, Strip};

/// A row for each thread, even with the most devices that a rank can have.
const ROWS_PER_RANK: usize = 128;
const STEPS: usize = 50;

/// Keeps a thread from waiting for ever for one that has failed.
const PATIENCE: Duration = Duration::from_secs(60);

const FROM_ABOVE: Tag = Tag::new(1);
const FROM_BELOW: Tag = Tag::new(2);

/// Computes this rank's rows with a thread for each device, and compares them with a serial run.
pub fn solve_and_check(job: &Job) -> Result<()> {
    let (rank, threads) = (job.rank(), job.devices());
    let first_row = |thread: u16| {
        ROWS_PER_RANK * rank as usize + ROWS_PER_RANK * usize::from(thread) / usize::from(threads)
    };

    // Each thread's neighbours are the entries on either side of its own.
    let previous = (rank + job.size() - 1) % job.size();
    let mut ring = vec![Endpoint::from((previous, job.devices_of(previous)? - 1))];
    ring.extend((0..threads).map(|thread| Endpoint::from((rank, thread))));
    ring.push(Endpoint::from((rank + 1) % job.size()));

    let strips = thread::scope(|scope| {
        let mut workers = Vec::new();
        for neighbourhood in ring.windows(3) {
            let (above, thread, below) =
                (neighbourhood[0], neighbourhood[1].device, neighbourhood[2]);
            let strip = Strip::new(first_row(thread)..first_row(thread + 1));
            workers.push(scope.spawn(move || solve(job.device(thread)?, strip, above, below)));
        }
        workers.into_iter().map(|worker| worker.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;

    let rows: Vec<Row> = strips.iter().flat_map(Strip::rows).copied().collect();
    let serial = solve_serially(ROWS_PER_RANK * job.size() as usize);
    let expected = &serial.rows()[first_row(0)..first_row(threads)];
    ensure!(rows.as_bytes() == expected.as_bytes(), "rank {rank} differs from the serial result");
    println!("rank {rank} equals the serial result, bit for bit (threads: {threads})");
    Ok(())
}

fn solve(mut device: Device, mut strip: Strip, above: Endpoint, below: Endpoint) -> Result<Strip> {
    device.set_timeout(Some(PATIENCE));
    // One neighbour can be a step ahead of the other, so its next row may have to wait here.
    let (mut from_above, mut from_below) = (VecDeque::new(), VecDeque::new());
    for _ in 0..STEPS {
        device.send(above, FROM_BELOW, strip.top().as_bytes())?;
        device.send(below, FROM_ABOVE, strip.bottom().as_bytes())?;
        while from_above.is_empty() || from_below.is_empty() {
            let mut row = Row::new_zeroed();
            match device.recv_into(row.as_mut_bytes())?.tag {
                FROM_ABOVE => from_above.push_back(row),
                _ => from_below.push_back(row),
            }
        }
        strip.step(from_above.pop_front().unwrap(), from_below.pop_front().unwrap());
    }
    device.close()?;
    Ok(strip)
}

fn solve_serially(rows: usize) -> Strip {
    let mut plate = Strip::new(0..rows);
    for _ in 0..STEPS {
        plate.step(plate.bottom(), plate.top());
    }
    plate
}
