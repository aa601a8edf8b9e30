//! The memory that puts, gets and atomics aim at.

use anyhow::Result;
use bytelane::gpu::{Buffer, Kind};
use bytelane::{Job, Span, Window};

use crate::bench::lane::Lane;

pub struct Target {
    pub own: Window,
    pub partners: Span,
}

impl Target {
    pub fn new(job: &Job, lane: &mut Lane, len: usize) -> Result<Self> {
        let own = match lane.gpu {
            Some(gpu) => lane.device.gpu_window(Buffer::new(gpu, Kind::Device, len)?)?,
            None => lane.device.window(len)?,
        };
        let partners = if lane.partner.rank == job.rank() {
            // A window has one part per rank, so another thread's is reached by its handle.
            lane.send_note(lane.partner, &own.handle().as_slice())?;
            job.open(&lane.receive_note::<Vec<u8>>()?)?
        } else {
            own.on(lane.partner.rank)?
        };
        Ok(Self { own, partners })
    }
}
