//! The two ways to move messages of one size.

use anyhow::Result;
use bytelane::Buffer;

use super::pipeline::{Pipeline, resident_buffer};
use crate::bench::lane::{Lane, PAYLOAD, expect_tag};
use crate::bench::payload::Payloads;

pub trait Channel {
    fn send(&mut self, lane: &mut Lane) -> Result<()>;

    fn receive(&mut self, lane: &mut Lane) -> Result<()>;

    fn finish_sends(&mut self, lane: &mut Lane) -> Result<()>;
}

/// Short messages: copied by the send, and received in place.
pub struct Eager {
    outgoing: Vec<u8>,
    payloads: Payloads,
}

impl Eager {
    pub fn new(size: usize, payloads: Payloads) -> Self {
        Self { outgoing: vec![1; size], payloads }
    }
}

impl Channel for Eager {
    #[inline(always)]
    fn send(&mut self, lane: &mut Lane) -> Result<()> {
        self.payloads.write(&mut self.outgoing);
        Ok(lane.device.send(lane.partner, PAYLOAD, &self.outgoing)?)
    }

    #[inline(always)]
    fn receive(&mut self, lane: &mut Lane) -> Result<()> {
        let message = lane.device.recv()?;
        expect_tag(PAYLOAD, message.tag())?;
        self.payloads.read(message.bytes())
    }

    fn finish_sends(&mut self, _: &mut Lane) -> Result<()> {
        Ok(())
    }
}

/// Long messages: posted from buffers, and received into one.
pub struct Posted {
    outgoing: Pipeline,
    incoming: Buffer,
    payloads: Payloads,
}

impl Posted {
    pub fn new(lane: &mut Lane, size: usize, depth: usize, payloads: Payloads) -> Result<Self> {
        let outgoing = Pipeline::new(&mut lane.device, size, depth)?;
        Ok(Self { outgoing, incoming: resident_buffer(&mut lane.device, size)?, payloads })
    }
}

impl Channel for Posted {
    fn send(&mut self, lane: &mut Lane) -> Result<()> {
        let mut buffer = self.outgoing.take(&mut lane.device)?;
        self.payloads.write(&mut buffer);
        self.outgoing.post(buffer, |buffer| lane.device.post_send(lane.partner, PAYLOAD, buffer))
    }

    fn receive(&mut self, lane: &mut Lane) -> Result<()> {
        let envelope = lane.device.recv_into(&mut self.incoming)?;
        expect_tag(PAYLOAD, envelope.tag)?;
        self.payloads.read(&self.incoming[..envelope.len])
    }

    fn finish_sends(&mut self, lane: &mut Lane) -> Result<()> {
        self.outgoing.drain(&mut lane.device, |_| Ok(()))
    }
}
