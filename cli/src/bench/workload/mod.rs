//! The loops that are timed.

mod atomics;
mod channel;
mod gpu_buffers;
mod gpu_messages;
mod messages;
mod pipeline;
mod target;
mod transfers;

use anyhow::Result;
use bytelane::Job;

use super::benchmark::Benchmark;
use super::lane::Lane;
use super::options::Plan;
use super::payload::Payloads;
use atomics::FetchAdds;
use channel::{Channel, Eager, Posted};
use gpu_messages::GpuMessages;
use messages::{PingPong, Stream, TwoWay};
use transfers::{Gets, Puts, Slots};

/// The two halves of one sample. `lead` returns only once its transfers have arrived.
pub trait Workload {
    fn lead(&mut self, lane: &mut Lane, rounds: usize) -> Result<()>;

    fn follow(&mut self, lane: &mut Lane, rounds: usize) -> Result<()>;
}

/// Collective, since it may make a window.
pub fn prepare(job: &Job, lane: &mut Lane, plan: &Plan, size: usize) -> Result<Box<dyn Workload>> {
    let (benchmark, depth) = (plan.options.benchmark, plan.depth(size));
    let payloads = Payloads::new(plan.handling, size, lane.number);
    Ok(match benchmark {
        Benchmark::Put => Box::new(Puts(Slots::new(job, lane, size, depth, payloads)?)),
        Benchmark::Get => Box::new(Gets(Slots::new(job, lane, size, depth, payloads)?)),
        Benchmark::Atomic => Box::new(FetchAdds::new(job, lane, size, plan.handling)?),
        _ => match lane.gpu {
            Some(gpu) => Box::new(GpuMessages::new(gpu, benchmark, size, depth, payloads)?),
            None if size <= job.settings().eager_limit() => {
                messages_on(Eager::new(size, payloads), benchmark, depth)
            }
            None => messages_on(Posted::new(lane, size, depth, payloads)?, benchmark, depth),
        },
    })
}

fn messages_on(
    channel: impl Channel + 'static,
    benchmark: Benchmark,
    depth: usize,
) -> Box<dyn Workload> {
    match benchmark {
        Benchmark::Latency => Box::new(PingPong(channel)),
        Benchmark::TwoWay => Box::new(TwoWay { channel, depth }),
        _ => Box::new(Stream(channel)),
    }
}

/// Splits `rounds` into lengths of at most `depth`.
fn bursts(rounds: usize, depth: usize) -> impl Iterator<Item = usize> {
    (0..rounds).step_by(depth).map(move |done| depth.min(rounds - done))
}
