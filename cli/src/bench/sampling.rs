//! Times a workload.
//!
//! Reading the clock takes as long as several small sends, so a *sample* is a batch of rounds with
//! one clock read at its end. Warming up doubles the batch until it is long enough.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::lane::Lane;
use super::options::Plan;
use super::workload::Workload;

/// Several, so that one interruption does not make a short batch look long enough.
const SAMPLES_PER_TRIAL: usize = 3;

/// The time is spent in about this many orders, so that a change of pace cannot prolong it much.
const ORDERS: u32 = 16;

/// Long runs take longer samples instead of more memory.
const MOST_SAMPLES: u32 = 1 << 20;

/// What the leader tells the follower to do next.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Order {
    pub samples: usize,
    pub rounds: usize,
}

/// One lane's seconds per transfer.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Timing {
    pub median: f64,
    pub p99: f64,
    pub mean: f64,
    pub samples: usize,
    pub transfers_per_sample: usize,
}

impl Timing {
    fn of(mut samples: Vec<Duration>, transfers_per_sample: usize) -> Self {
        samples.sort_unstable();
        let count = samples.len();
        let per_transfer = |time: Duration| time.as_secs_f64() / transfers_per_sample as f64;
        let percentile = |rank: usize| per_transfer(samples[(count * rank).div_ceil(100) - 1]);
        Self {
            median: percentile(50),
            p99: percentile(99),
            mean: per_transfer(samples.iter().sum()) / count as f64,
            samples: count,
            transfers_per_sample,
        }
    }
}

pub fn lead(lane: &mut Lane, work: &mut dyn Workload, plan: &Plan, size: usize) -> Result<Timing> {
    let timing = measure(plan, size, |order, samples| take_samples(lane, work, order, samples))?;
    lane.send_note(lane.partner, &None::<Order>)?;
    Ok(timing)
}

/// `take` carries out an order, and adds its samples to the list.
pub fn measure(
    plan: &Plan,
    size: usize,
    mut take: impl FnMut(Order, &mut Vec<Duration>) -> Result<()>,
) -> Result<Timing> {
    let (benchmark, time) = (plan.options.benchmark, plan.options.time);
    let shortest = benchmark.shortest_sample().max(time / MOST_SAMPLES);
    // So that filling and draining the pipeline are the lesser part of a sample.
    let mut rounds = if benchmark.is_pipelined() { 4 * plan.depth(size) } else { 1 };
    let mut samples = Vec::with_capacity(time.div_duration_f64(shortest) as usize);

    let warm_at = Instant::now() + time / 4;
    let pace = loop {
        take(Order { samples: SAMPLES_PER_TRIAL, rounds }, &mut samples)?;
        let fastest = samples.drain(..).min().expect("a trial has samples");
        if fastest < shortest {
            rounds *= 2;
        } else if Instant::now() >= warm_at {
            break fastest;
        }
    };

    let order = Order { samples: 1 + (time / ORDERS).div_duration_f64(pace) as usize, rounds };
    let end = Instant::now() + time;
    while samples.is_empty() || Instant::now() < end {
        take(order, &mut samples)?;
    }
    Ok(Timing::of(samples, rounds * benchmark.transfers_per_round() as usize))
}

fn take_samples(
    lane: &mut Lane,
    work: &mut dyn Workload,
    order: Order,
    samples: &mut Vec<Duration>,
) -> Result<()> {
    samples.reserve(order.samples);
    lane.send_note(lane.partner, &Some(order))?;
    // The follower may have to wake up first.
    lane.await_signal()?;
    let mut start = Instant::now();
    for _ in 0..order.samples {
        work.lead(lane, order.rounds)?;
        let end = Instant::now();
        samples.push(end - start);
        start = end;
    }
    Ok(())
}

pub fn follow(lane: &mut Lane, work: &mut dyn Workload) -> Result<()> {
    while let Some(Order { samples, rounds }) = lane.receive_note()? {
        lane.signal()?;
        for _ in 0..samples {
            work.follow(lane, rounds)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_are_per_transfer() {
        let timing = Timing::of((1..=200).rev().map(Duration::from_secs).collect(), 2);
        assert_eq!([timing.median, timing.p99, timing.mean], [50.0, 99.0, 50.25]);
    }

    #[test]
    fn one_sample_is_every_percentile() {
        let timing = Timing::of(vec![Duration::from_secs(3)], 1);
        assert_eq!([timing.median, timing.p99, timing.mean], [3.0; 3]);
    }
}
