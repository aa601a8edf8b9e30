//! The patterns of [`messages`](super::messages), between GPUs' memory.

use anyhow::{Result, bail};
use bytelane::gpu::Context;

use super::gpu_buffers::GpuBuffers;
use super::{Workload, bursts};
use crate::bench::benchmark::Benchmark;
use crate::bench::lane::{Lane, PAYLOAD, expect_tag};
use crate::bench::payload::Payloads;

pub struct GpuMessages {
    benchmark: Benchmark,
    outgoing: GpuBuffers,
    incoming: GpuBuffers,
    payloads: Payloads,
}

impl GpuMessages {
    pub fn new(
        gpu: Context,
        benchmark: Benchmark,
        size: usize,
        depth: usize,
        payloads: Payloads,
    ) -> Result<Self> {
        let buffers = || GpuBuffers::new(gpu, size, depth);
        Ok(Self { benchmark, outgoing: buffers()?, incoming: buffers()?, payloads })
    }

    /// Receives while its sends are under way.
    fn exchange(&mut self, lane: &mut Lane, sends: usize, receives: usize) -> Result<()> {
        let (partner, outgoing) = (lane.partner, self.outgoing.write(sends, &mut self.payloads)?);
        let incoming = &mut self.incoming.all[..receives];
        let odd_one = lane.device.scope(|scope| {
            outgoing.iter().try_for_each(|buffer| scope.send_gpu(partner, PAYLOAD, buffer))?;
            for buffer in incoming {
                let envelope = scope.recv_gpu(&mut *buffer)?;
                if (envelope.tag, envelope.len) != (PAYLOAD, buffer.len()) {
                    return Ok(Some((envelope, buffer.len())));
                }
            }
            Ok(None)
        })?;
        if let Some((envelope, size)) = odd_one {
            expect_tag(PAYLOAD, envelope.tag)?;
            bail!("{} bytes arrived instead of {size}", envelope.len);
        }
        self.incoming.read(receives, &mut self.payloads)
    }

    fn run(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        for burst in bursts(rounds, self.outgoing.all.len()) {
            match (self.benchmark, lane.leads) {
                (Benchmark::Latency, false) => {
                    self.exchange(lane, 0, burst)?;
                    self.exchange(lane, burst, 0)?;
                }
                (Benchmark::Latency | Benchmark::TwoWay, _) => self.exchange(lane, burst, burst)?,
                (_, true) => self.exchange(lane, burst, 0)?,
                (_, false) => self.exchange(lane, 0, burst)?,
            }
        }
        Ok(())
    }
}

impl Workload for GpuMessages {
    fn lead(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        self.run(lane, rounds)?;
        if self.benchmark.is_pipelined() { lane.await_signal() } else { Ok(()) }
    }

    fn follow(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        self.run(lane, rounds)?;
        if self.benchmark.is_pipelined() { lane.signal() } else { Ok(()) }
    }
}
