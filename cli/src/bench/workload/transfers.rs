//! Puts and gets between the leader's buffers and the follower's window.
//!
//! Untouched payloads all use one place in the window, while the follower waits for its next
//! order. Touched ones move in bursts, with a place each, and signals say whose turn it is.

use anyhow::Result;
use bytelane::{Device, Job, Span, Window};

use super::gpu_buffers::GpuBuffers;
use super::pipeline::Pipeline;
use super::target::Target;
use super::{Workload, bursts};
use crate::bench::lane::Lane;
use crate::bench::payload::Payloads;

enum Buffers {
    Host(Pipeline),
    Gpu(GpuBuffers),
}

pub struct Slots {
    target: Target,
    places: Vec<Span>,
    buffers: Buffers,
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
        let depth = if lane.leads { depth } else { 0 };
        let buffers = match lane.gpu {
            Some(gpu) => Buffers::Gpu(GpuBuffers::new(gpu, size, depth)?),
            None => Buffers::Host(Pipeline::new(&mut lane.device, size, depth)?),
        };
        let staging = vec![1; size];
        target.own.write(0, &staging)?;
        Ok(Self { target, places, buffers, staging, payloads })
    }

    /// Puts to each place in turn, and waits.
    fn put(&mut self, device: &mut Device, count: usize) -> Result<()> {
        let (payloads, mut places) = (&mut self.payloads, self.places.iter().cycle());
        match &mut self.buffers {
            Buffers::Host(buffers) => {
                for &place in places.take(count) {
                    let mut buffer = buffers.take(device)?;
                    payloads.write(&mut buffer);
                    buffers.post(buffer, |buffer| device.post_put(buffer, place))?;
                }
                buffers.drain(device, |_| Ok(()))
            }
            Buffers::Gpu(buffers) => bursts(count, buffers.all.len()).try_for_each(|burst| {
                let mut puts = buffers.write(burst, payloads)?.iter().zip(&mut places);
                Ok(device
                    .scope(|scope| puts.try_for_each(|(from, &to)| scope.put_gpu(from, to)))?)
            }),
        }
    }

    /// Gets from each place in turn, and waits.
    fn get(&mut self, device: &mut Device, count: usize) -> Result<()> {
        let (payloads, mut places) = (&mut self.payloads, self.places.iter().cycle());
        match &mut self.buffers {
            Buffers::Host(buffers) => {
                for &place in places.take(count) {
                    let buffer = buffers.take(device)?;
                    buffers.post(buffer, |buffer| device.post_get(buffer, place))?;
                }
                buffers.drain(device, |bytes| payloads.read(bytes))
            }
            Buffers::Gpu(buffers) => bursts(count, buffers.all.len()).try_for_each(|burst| {
                let mut gets = buffers.all[..burst].iter_mut().zip(&mut places);
                device.scope(|scope| gets.try_for_each(|(to, &from)| scope.get_gpu(to, from)))?;
                buffers.read(burst, payloads)
            }),
        }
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
}

pub struct Puts(pub Slots);

impl Workload for Puts {
    fn lead(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        let slots = &mut self.0;
        if !slots.payloads.are_touched() {
            return slots.put(&mut lane.device, rounds);
        }
        for burst in bursts(rounds, slots.places.len()) {
            slots.put(&mut lane.device, burst)?;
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
            return slots.get(&mut lane.device, rounds);
        }
        for burst in bursts(rounds, slots.places.len()) {
            lane.signal()?;
            lane.await_signal()?;
            slots.get(&mut lane.device, burst)?;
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
