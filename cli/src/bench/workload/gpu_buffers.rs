//! A fixed set of buffers on a GPU. They can only be borrowed, so they move in bursts.

use anyhow::Result;
use bytelane::gpu::{Buffer, Context, Kind};

use crate::bench::payload::Payloads;

pub struct GpuBuffers {
    pub all: Vec<Buffer>,
    /// The CPU writes and reads payloads here, and the GPU copies them.
    staging: Vec<u8>,
}

impl GpuBuffers {
    pub fn new(gpu: Context, size: usize, depth: usize) -> Result<Self> {
        let all = (0..depth).map(|_| Buffer::new(gpu, Kind::Device, size));
        Ok(Self { all: all.collect::<Result<_, _>>()?, staging: vec![0; size] })
    }

    /// The first `count`, each with the next payload.
    pub fn write(&mut self, count: usize, payloads: &mut Payloads) -> Result<&[Buffer]> {
        if payloads.are_touched() {
            for buffer in &mut self.all[..count] {
                payloads.write(&mut self.staging);
                buffer.write(0, &self.staging)?;
            }
        }
        Ok(&self.all[..count])
    }

    /// Reads the payloads in the first `count`.
    pub fn read(&mut self, count: usize, payloads: &mut Payloads) -> Result<()> {
        if payloads.are_touched() {
            for buffer in &self.all[..count] {
                buffer.read(0, &mut self.staging)?;
                payloads.read(&self.staging)?;
            }
        }
        Ok(())
    }
}
