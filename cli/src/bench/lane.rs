//! One end of a lane, and the messages that steer a benchmark.

use anyhow::{Result, ensure};
use bytelane::gpu::Context;
use bytelane::{Device, Endpoint, Tag};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const PAYLOAD: Tag = Tag::new(1);
const SIGNAL: Tag = Tag::new(2);
const NOTE: Tag = Tag::new(3);

pub struct Lane {
    pub device: Device,
    pub partner: Endpoint,
    pub leads: bool,
    /// The same at both ends, and unique in the job.
    pub number: u32,
    /// Where this end's payloads lie, unless on the host.
    pub gpu: Option<Context>,
}

impl Lane {
    pub fn signal(&mut self) -> Result<()> {
        Ok(self.device.send(self.partner, SIGNAL, &[])?)
    }

    pub fn await_signal(&mut self) -> Result<()> {
        expect_tag(SIGNAL, self.device.recv()?.tag())
    }

    /// For what is not timed.
    pub fn send_note(&mut self, to: Endpoint, note: &impl Serialize) -> Result<()> {
        Ok(self.device.send(to, NOTE, &serde_json::to_vec(note)?)?)
    }

    pub fn receive_note<T: DeserializeOwned>(&mut self) -> Result<T> {
        let message = self.device.recv()?;
        expect_tag(NOTE, message.tag())?;
        Ok(serde_json::from_slice(message.bytes())?)
    }
}

#[inline]
pub fn expect_tag(expected: Tag, found: Tag) -> Result<()> {
    ensure!(found == expected, "the ranks are out of step; give them all the same arguments");
    Ok(())
}
