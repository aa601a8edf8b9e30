//! The steps that put, get and change words.
//!
//! A rank's region holds a counter, which every thread increments, and then a lane for each thread.
//! Nobody else touches a lane, so its thread knows what every byte must be.

use std::ops::Range;

use bytelane::{AtomicOp, Endpoint, Error, Job, Span};

use crate::actor::{Actor, Posted};
use crate::model::{Model, payload};
use crate::plan::{Plan, one_of};

pub const COUNTER: Range<usize> = 0..8;

fn lane_len(plan: &Plan) -> usize {
    (plan.longest * 3 / 2).next_multiple_of(8)
}

pub fn region_len(plan: &Plan) -> usize {
    COUNTER.end + plan.actors() * lane_len(plan)
}

pub struct Lane {
    region: Span,
    start: usize,
    /// What it holds once every operation has ended.
    bytes: Vec<u8>,
}

impl Lane {
    pub fn new(job: &Job, model: &Model, owner: Endpoint, rank: u32) -> Self {
        let position = model.plan.endpoints().position(|endpoint| endpoint == owner).unwrap();
        let len = lane_len(&model.plan);
        let region = job.open(&model.region(rank).handle()).unwrap();
        Self { region, start: COUNTER.end + position * len, bytes: vec![0; len] }
    }

    pub fn check_whole(&self, model: &Model) {
        check_region(model, self.region.rank(), self.start, &self.bytes);
    }
}

fn check_region(model: &Model, rank: u32, offset: usize, expected: &[u8]) {
    let mut found = vec![0; expected.len()];
    model.region(rank).read(offset, &mut found).unwrap();
    assert!(found == expected, "{} bytes at {offset} on rank {rank} are wrong", found.len());
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Put,
    Get,
    Atomic(AtomicOp),
    Increment,
}

/// An operation, and what it must find and leave.
pub struct Access {
    kind: Kind,
    span: Span,
    /// Within the region.
    range: Range<usize>,
    before: Vec<u8>,
    after: Vec<u8>,
}

impl Access {
    fn op(&self) -> Option<AtomicOp> {
        match self.kind {
            Kind::Put | Kind::Get => None,
            Kind::Atomic(op) => Some(op),
            Kind::Increment => Some(AtomicOp::Add(1)),
        }
    }

    /// The memory at this end, before a put or a get.
    fn local(&self) -> Vec<u8> {
        if self.kind == Kind::Put { self.after.clone() } else { vec![0x5a; self.after.len()] }
    }

    fn conflicts_with(&self, rank: u32, range: &Range<usize>) -> bool {
        self.span.rank() == rank && self.range.start < range.end && range.start < self.range.end
    }

    /// An operation that has ended is visible at its target.
    pub fn check_target(&self, model: &Model) {
        check_region(model, self.span.rank(), self.range.start, &self.after);
    }

    pub fn check_transfer(&self, model: &Model, local: &[u8]) {
        self.check_target(model);
        assert!(local == self.after, "a put or get has left {} wrong bytes here", local.len());
    }

    pub fn check_atomic(&self, model: &Model, found: u64) {
        self.check_target(model);
        match self.kind {
            Kind::Increment => model.note_increment(self.span.rank(), found),
            _ => assert_eq!(found, word(&self.before), "an atomic has found another value"),
        }
    }
}

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl Actor<'_> {
    /// Draws an operation, and waits for the posted ones that it would race with.
    fn draw_access(&mut self, atomics: bool) -> Access {
        let rank = self.rng.u32(..self.model.plan.ranks);
        let Lane { region, start, ref bytes } = self.lanes[rank as usize];
        let choice = self.rng.u8(..if atomics { 8 } else { 5 });
        let (len, alignment) = match choice {
            ..5 => (self.model.plan.length(&mut self.rng), 1),
            5 => {
                let (span, before, after) = (region.slice(COUNTER).unwrap(), vec![], vec![]);
                return Access { kind: Kind::Increment, span, range: 0..0, before, after };
            }
            _ => one_of(&mut self.rng, &[(4, 4), (8, 8)]),
        };
        let offset = self.rng.usize(..=bytes.len() - len) / alignment * alignment;
        let (range, before) =
            (start + offset..start + offset + len, bytes[offset..][..len].to_vec());
        let (kind, after) = match choice {
            ..3 => (Kind::Put, payload(&mut self.rng, len).to_vec()),
            3..5 => (Kind::Get, before.clone()),
            _ => {
                let (op, result) = self.draw_atomic(word(&before));
                (Kind::Atomic(op), result.to_le_bytes()[..len].to_vec())
            }
        };
        while let Some(position) = self.posted.iter().position(|posted| {
            matches!(posted, Posted::Transfer(_, other) | Posted::Atomic(_, other)
                if other.conflicts_with(rank, &range))
        }) {
            self.redeem(position, Self::wait, Self::wait);
        }
        Access { kind, span: region.slice(range.clone()).unwrap(), range, before, after }
    }

    /// An atomic, and what it makes of `old`.
    fn draw_atomic(&mut self, old: u64) -> (AtomicOp, u64) {
        let new = self.rng.u64(..);
        let choices = [
            (AtomicOp::Add(new), old.wrapping_add(new)),
            (AtomicOp::And(new), old & new),
            (AtomicOp::Or(new), old | new),
            (AtomicOp::Xor(new), old ^ new),
            (AtomicOp::Swap(new), new),
            (AtomicOp::CompareSwap { expected: old, new }, new),
            (AtomicOp::CompareSwap { expected: old ^ 1, new }, old),
        ];
        one_of(&mut self.rng, &choices)
    }

    /// Enters an operation that has been accepted in its lane.
    fn record(&mut self, access: &Access) {
        let lane = &mut self.lanes[access.span.rank() as usize];
        let offset = access.range.start.saturating_sub(lane.start);
        lane.bytes[offset..][..access.after.len()].copy_from_slice(&access.after);
    }

    pub fn access_now(&mut self) {
        let access = self.draw_access(true);
        self.record(&access);
        if let Some(op) = access.op() {
            return access.check_atomic(self.model, self.device.atomic(access.span, op).unwrap());
        }
        let mut local = access.local();
        match access.kind {
            Kind::Put => self.device.put(&local, access.span).unwrap(),
            _ => self.device.get(&mut local, access.span).unwrap(),
        }
        access.check_transfer(self.model, &local);
    }

    pub fn post_access(&mut self) {
        let access = self.draw_access(true);
        if let Some(op) = access.op() {
            return match self.device.post_atomic(access.span, op) {
                Ok(ticket) => {
                    self.record(&access);
                    self.keep(Posted::Atomic(ticket, access));
                }
                Err(failed) => Self::check_refusal(failed, None),
            };
        }
        let local = access.local();
        let buffer = self.buffer_of(&local);
        let posted = match access.kind {
            Kind::Put => self.device.post_put(buffer, access.span),
            _ => self.device.post_get(buffer, access.span),
        };
        match posted {
            Ok(ticket) => {
                self.record(&access);
                self.keep(Posted::Transfer(ticket, access));
            }
            Err(failed) => Self::check_refusal(failed, Some(&local)),
        }
    }

    /// Puts, gets and sends from borrowed slices. What was started must end, time-out or not.
    pub fn scope(&mut self) {
        let mut work: Vec<(Access, Vec<u8>, Endpoint, &[u8])> = Vec::new();
        for _ in 0..self.rng.usize(1..6) {
            let access = self.draw_access(false);
            if !work
                .iter()
                .any(|(other, ..)| other.conflicts_with(access.span.rank(), &access.range))
            {
                let local = access.local();
                work.push((access, local, self.any_endpoint(), self.any_payload()));
            }
        }
        let mut copies: Vec<_> = work.iter().map(|(.., message)| message.to_vec()).collect();
        let (model, from, mut started) = (self.model, self.endpoint, 0);
        let steps = work.iter_mut().zip(&copies);
        let ending = self.device.scope(|scope| {
            for ((access, local, to, message), copy) in steps {
                match access.kind {
                    Kind::Put => scope.put(local, access.span)?,
                    _ => scope.get(local, access.span)?,
                }
                started += 1;
                let tag = model.channel(from, *to).announce(message);
                scope.send(*to, tag, copy).inspect_err(|_| model.channel(from, *to).retract())?;
            }
            Ok(())
        });
        assert!(matches!(ending, Ok(()) | Err(Error::Timeout(_))), "{ending:?}");
        copies.iter_mut().for_each(|copy| copy.fill(0));
        for (access, local, ..) in &work[..started] {
            self.record(access);
            access.check_transfer(self.model, local);
        }
    }
}
