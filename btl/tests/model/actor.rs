//! One thread, which takes random steps on its device.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use bytelane::{Buffer, Device, Endpoint, Error, Failed, Job, Outcome, Result, Ticket};
use fastrand::Rng;

use crate::memory::{Access, Lane};
use crate::model::Model;

/// An operation whose ticket has not been redeemed.
pub enum Posted {
    Send(Ticket<Buffer>, &'static [u8]),
    Transfer(Ticket<Buffer>, Access),
    Atomic(Ticket<u64>, Access),
}

pub struct Actor<'a> {
    pub device: Device,
    pub endpoint: Endpoint,
    pub model: &'a Model,
    pub rng: Rng,
    /// By rank.
    pub lanes: Vec<Lane>,
    pub posted: Vec<Posted>,
    job: &'a Job,
}

impl<'a> Actor<'a> {
    pub fn new(job: &'a Job, endpoint: Endpoint, model: &'a Model, rng: Rng) -> Self {
        let lanes = (0..job.size()).map(|rank| Lane::new(job, model, endpoint, rank)).collect();
        let device = job.device(endpoint.device).unwrap();
        Self { device, endpoint, model, rng, lanes, posted: Vec::new(), job }
    }

    pub fn act(mut self) {
        for _ in 0..self.model.plan.rounds {
            self.choose_timeout();
            (0..self.model.plan.steps_per_round).for_each(|_| self.step());
            self.persist(Device::barrier);
            // Whatever is unfinished must survive this.
            drop(self.device);
            self.device = self.job.device(self.endpoint.device).unwrap();
        }
        self.choose_timeout();
        self.flush();
        self.receive_the_rest();
        self.lanes.iter().for_each(|lane| lane.check_whole(self.model));
        assert!(self.device.try_flush(), "an operation is left over");
    }

    fn step(&mut self) {
        self.model.has_moved.store(true, Ordering::Relaxed);
        match self.rng.u8(..32) {
            0..4 => self.send(),
            4..6 => self.try_send(),
            6..9 => self.post_send(),
            9 => self.send_batch(),
            10..15 => self.receive(),
            15..19 => self.access_now(),
            19..24 => self.post_access(),
            24..26 => self.scope(),
            26..28 => self.redeem_any(),
            28 => self.flush(),
            29 => self.flood(),
            30 => self.choose_timeout(),
            // Long enough, at times, for the service thread to take the device over.
            _ => thread::sleep(Duration::from_micros(self.rng.u64(..3000))),
        }
    }

    fn choose_timeout(&mut self) {
        self.device.set_timeout(self.model.plan.timeout(&mut self.rng));
    }

    /// Repeats a call that times out, and meanwhile makes room for the peers' messages.
    pub fn persist<T>(&mut self, mut call: impl FnMut(&mut Device) -> Result<T>) -> T {
        loop {
            match call(&mut self.device) {
                Err(Error::Timeout(_)) => self.receive_all_that_have_arrived(),
                result => return result.unwrap(),
            }
        }
    }

    pub fn buffer_of(&mut self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.device.buffer(bytes.len()).unwrap();
        buffer.copy_from_slice(bytes);
        buffer
    }

    pub fn keep(&mut self, posted: Posted) {
        self.posted.push(posted);
        assert!(self.posted.len() <= self.model.plan.completion_queue, "a limit was passed");
    }

    /// A post may fail only for lack of room, and must then give back what it took.
    pub fn check_refusal(failed: Failed, bytes: Option<&[u8]>) {
        assert!(matches!(failed.error, Error::Full), "{failed}");
        assert!(failed.buffer.as_deref() == bytes, "a refusal has lost its buffer");
    }

    fn redeem_any(&mut self) {
        if !self.posted.is_empty() {
            let position = self.rng.usize(..self.posted.len());
            self.redeem(position, Self::wait, Self::wait);
        }
    }

    pub fn wait<T: Outcome>(&mut self, ticket: Ticket<T>) -> T {
        let early = self.device.try_wait(ticket).unwrap();
        early.unwrap_or_else(|| self.persist(|device| Ok(device.wait(ticket)?)))
    }

    fn flush(&mut self) {
        self.persist(Device::flush);
        for posted in &self.posted {
            if let Posted::Transfer(_, access) | Posted::Atomic(_, access) = posted {
                access.check_target(self.model);
            }
        }
        while !self.posted.is_empty() {
            self.redeem(0, Self::claim_flushed, Self::claim_flushed);
        }
    }

    fn claim_flushed<T: Outcome>(&mut self, ticket: Ticket<T>) -> T {
        self.device.try_wait(ticket).unwrap().expect("an operation has outlasted a flush")
    }

    pub fn redeem(
        &mut self,
        position: usize,
        buffer: fn(&mut Self, Ticket<Buffer>) -> Buffer,
        word: fn(&mut Self, Ticket<u64>) -> u64,
    ) {
        match self.posted.swap_remove(position) {
            Posted::Send(ticket, bytes) => {
                let mut buffer = buffer(self, ticket);
                assert!(*buffer == *bytes, "a send has changed its buffer");
                // The engine must have done with it.
                buffer.fill(0);
            }
            Posted::Transfer(ticket, access) => {
                access.check_transfer(self.model, &buffer(self, ticket));
            }
            Posted::Atomic(ticket, access) => access.check_atomic(self.model, word(self, ticket)),
        }
    }
}
