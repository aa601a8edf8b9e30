//! A fixed set of buffers that take turns in flight.

use std::collections::VecDeque;

use anyhow::Result;
use bytelane::{Buffer, Device, Error, Failed, Ticket};

pub struct Pipeline {
    idle: Vec<Buffer>,
    in_flight: VecDeque<Ticket<Buffer>>,
}

impl Pipeline {
    pub fn new(device: &mut Device, size: usize, depth: usize) -> Result<Self> {
        let idle = (0..depth).map(|_| resident_buffer(device, size)).collect::<Result<_>>()?;
        Ok(Self { idle, in_flight: VecDeque::with_capacity(depth) })
    }

    /// A buffer to post. If all are in flight, this waits for the oldest.
    #[inline]
    pub fn take(&mut self, device: &mut Device) -> Result<Buffer> {
        if let Some(buffer) = self.idle.pop() {
            return Ok(buffer);
        }
        let oldest = self.in_flight.pop_front().expect("a buffer is idle or in flight");
        Ok(device.wait(oldest).map_err(Error::from)?)
    }

    /// Puts `buffer` in flight. Incoming transfers take descriptors too, so it may have to retry.
    #[inline]
    pub fn post(
        &mut self,
        mut buffer: Buffer,
        mut post: impl FnMut(Buffer) -> Result<Ticket<Buffer>, Failed>,
    ) -> Result<()> {
        let ticket = loop {
            match post(buffer) {
                Err(Failed { error: Error::Full, buffer: Some(refused), .. }) => buffer = refused,
                posted => break posted.map_err(Error::from)?,
            }
        };
        self.in_flight.push_back(ticket);
        Ok(())
    }

    /// Waits for every buffer in flight, and shows them to `inspect`, oldest first.
    pub fn drain(
        &mut self,
        device: &mut Device,
        mut inspect: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        while let Some(ticket) = self.in_flight.pop_front() {
            let buffer = device.wait(ticket).map_err(Error::from)?;
            inspect(&buffer)?;
            self.idle.push(buffer);
        }
        Ok(())
    }
}

/// Pages that were never written could all be the kernel's one page of zeros.
pub fn resident_buffer(device: &mut Device, size: usize) -> Result<Buffer> {
    let mut buffer = device.buffer(size)?;
    buffer.fill(1);
    Ok(buffer)
}
