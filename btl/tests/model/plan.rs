//! The shape and the limits of one job.

use std::time::Duration;

use bytelane::{Endpoint, JobBuilder};
use fastrand::Rng;

const KIB: usize = 1 << 10;

pub const LONGEST: usize = 1100 * KIB;

/// The lengths at which some transport changes its protocol.
const THRESHOLDS: [usize; 10] =
    [1, 56, 208, 256, 4 * KIB, 12 * KIB, 16 * KIB, 64 * KIB, 128 * KIB, 1024 * KIB];

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub ranks: u32,
    /// Per rank, each with a thread.
    pub devices: u16,
    /// Each ends with a barrier.
    pub rounds: usize,
    pub steps_per_round: usize,
    /// Of a message, a put or a get.
    pub longest: usize,
    pub eager_limit: usize,
    pub completion_queue: usize,
    descriptors: usize,
    /// Nothing stands for enough to hold every message.
    set_aside: Option<usize>,
    private_rings: usize,
    single_copy: bool,
    spin: &'static str,
}

pub fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Plan {
    pub fn draw(rng: &mut Rng, longest: usize) -> Self {
        let (ranks, devices) =
            one_of(rng, &[(2, 1), (2, 1), (3, 1), (5, 1), (2, 2), (1, 3), (3, 2)]);
        Self {
            ranks,
            devices,
            rounds: rng.usize(1..=3),
            steps_per_round: 240 / (ranks as usize * usize::from(devices)),
            longest: one_of(rng, &[300, 5 * KIB, 70 * KIB, 70 * KIB, 300 * KIB, LONGEST])
                .min(longest),
            eager_limit: one_of(rng, &[KIB, 32 * KIB, 60 * KIB]),
            completion_queue: one_of(rng, &[1, 3, 16, 2048]),
            descriptors: one_of(rng, &[1, 2, 8, 2048]),
            set_aside: one_of(rng, &[None, None, Some(0), Some(100 * KIB)]),
            private_rings: one_of(rng, &[0, 1, 20]),
            single_copy: rng.bool(),
            spin: one_of(rng, &["0", "100us"]),
        }
    }

    pub fn configure(&self, builder: JobBuilder) -> JobBuilder {
        builder
            .set("devices", &self.devices.to_string())
            .set("eager_limit", &self.eager_limit.to_string())
            .set("completion_queue", &self.completion_queue.to_string())
            .set("descriptors", &self.descriptors.to_string())
            .set("set_aside", &self.set_aside.unwrap_or(1 << 40).to_string())
            .set("private_rings", &self.private_rings.to_string())
            .set("single_copy", &self.single_copy.to_string())
            .set("spin", self.spin)
    }

    pub fn actors(&self) -> usize {
        self.endpoints().count()
    }

    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> + use<> {
        let devices = self.devices;
        (0..self.ranks).flat_map(move |rank| (0..devices).map(move |index| (rank, index).into()))
    }

    /// Spread over the orders of magnitude, and often beside a threshold.
    pub fn length(&self, rng: &mut Rng) -> usize {
        let len = match rng.u8(..4) {
            0 => one_of(rng, &THRESHOLDS) - 1 + rng.usize(..3),
            1 => self.eager_limit - 1 + rng.usize(..3),
            _ => rng.usize(..=self.longest) >> rng.u8(..12),
        };
        len % (self.longest + 1)
    }

    /// With little room to set messages aside, ranks that all wait for ever may deadlock.
    pub fn timeout(&self, rng: &mut Rng) -> Option<Duration> {
        (self.set_aside.is_some() || rng.u8(..3) == 0)
            .then(|| Duration::from_micros(one_of(rng, &[0, 50, 1000])))
    }
}
