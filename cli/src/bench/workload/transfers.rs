//! Puts and gets between the leader's buffers and the follower's window.
//!
//! Untouched payloads all use one place in the window, while the follower waits for its next
//! order. Touched ones move in bursts, with a place each, and signals say whose turn it is.

use anyhow::Result;
use bytelane::{Job, Span, Window};

use super::pipeline::Pipeline;
use super::target::Target;
use super::{Workload, bursts};
use crate::bench::lane::Lane;
use crate::bench::payload::Payloads;

pub struct Slots {
    target: Target,
    places: Vec<Span>,
    buffers: Pipeline,
    /// A window yields no slice, so the follower's payloads pass through here.
    staging: Vec<u8>,
    payloads: Payloads,
}

impl Slots {
    pub fn new(
        job: &Job,
        lane: &mut Lane,
        size: usize,
        depth: usize,
        payloads: Payloads,
    ) -> Result<Self> {
        let count = if payloads.are_touched() { depth } else { 1 };
        let target = Target::new(job, lane, count * size)?;
        let place = |index| target.partners.slice(index * size..(index + 1) * size);
        let places = (0..count).map(place).collect::<Result<_, _>>()?;
        let buffers = Pipeline::new(&mut lane.device, size, if lane.leads { depth } else { 0 })?;
        let staging = vec![1; size];
        target.own.write(0, &staging)?;
        Ok(Self { target, places, buffers, staging, payloads })
    }

    #[inline]
    fn put(&mut self, lane: &mut Lane, place: usize) -> Result<()> {
        let mut buffer = self.buffers.take(&mut lane.device)?;
        self.payloads.write(&mut buffer);
        self.buffers.post(buffer, |buffer| lane.device.post_put(buffer, self.places[place]))
    }

    #[inline]
    fn get(&mut self, lane: &mut Lane, place: usize) -> Result<()> {
        let buffer = self.buffers.take(&mut lane.device)?;
        self.buffers.post(buffer, |buffer| lane.device.post_get(buffer, self.places[place]))
    }

    /// The follower's part: between two signals, it handles the offset of each place in a burst.
    fn take_turns(
        &mut self,
        lane: &mut Lane,
        rounds: usize,
        handle: impl Fn(&Window, usize, &mut [u8], &mut Payloads) -> Result<()>,
    ) -> Result<()> {
        let Self { target, places, staging, payloads, .. } = self;
        if !payloads.are_touched() {
            return Ok(());
        }
        for burst in bursts(rounds, places.len()) {
            lane.await_signal()?;
            for place in 0..burst {
                handle(&target.own, place * staging.len(), staging, payloads)?;
            }
            lane.signal()?;
        }
        Ok(())
    }

    fn finish(&mut self, lane: &mut Lane) -> Result<()> {
        self.buffers.drain(&mut lane.device, |_| Ok(()))
    }
}

pub struct Puts(pub Slots);

impl Workload for Puts {
    fn lead(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        let slots = &mut self.0;
        if !slots.payloads.are_touched() {
            (0..rounds).try_for_each(|_| slots.put(lane, 0))?;
            return slots.finish(lane);
        }
        for burst in bursts(rounds, slots.places.len()) {
            (0..burst).try_for_each(|place| slots.put(lane, place))?;
            slots.finish(lane)?;
            lane.signal()?;
            lane.await_signal()?;
        }
        Ok(())
    }

    fn follow(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        self.0.take_turns(lane, rounds, |window, offset, staging, payloads| {
            window.read(offset, staging)?;
            payloads.read(staging)
        })
    }
}

pub struct Gets(pub Slots);

impl Workload for Gets {
    fn lead(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        let slots = &mut self.0;
        if !slots.payloads.are_touched() {
            (0..rounds).try_for_each(|_| slots.get(lane, 0))?;
            return slots.finish(lane);
        }
        for burst in bursts(rounds, slots.places.len()) {
            lane.signal()?;
            lane.await_signal()?;
            (0..burst).try_for_each(|place| slots.get(lane, place))?;
            slots.buffers.drain(&mut lane.device, |bytes| slots.payloads.read(bytes))?;
        }
        Ok(())
    }

    fn follow(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        self.0.take_turns(lane, rounds, |window, offset, staging, payloads| {
            payloads.write(staging);
            Ok(window.write(offset, staging)?)
        })
    }
}
