//! Patterns of messages. Each message has a call of its own at both ends.

use anyhow::Result;

use super::channel::Channel;
use super::{Workload, bursts};
use crate::bench::lane::Lane;

pub struct PingPong<C>(pub C);

impl<C: Channel> Workload for PingPong<C> {
    fn lead(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        for _ in 0..rounds {
            self.0.send(lane)?;
            self.0.receive(lane)?;
        }
        self.0.finish_sends(lane)
    }

    fn follow(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        for _ in 0..rounds {
            self.0.receive(lane)?;
            self.0.send(lane)?;
        }
        self.0.finish_sends(lane)
    }
}

/// A sample ends when the follower says that it has received everything.
pub struct Stream<C>(pub C);

impl<C: Channel> Workload for Stream<C> {
    fn lead(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        for _ in 0..rounds {
            self.0.send(lane)?;
        }
        self.0.finish_sends(lane)?;
        lane.await_signal()
    }

    fn follow(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        for _ in 0..rounds {
            self.0.receive(lane)?;
        }
        lane.signal()
    }
}

/// Both ends send a burst, and then receive the other's.
pub struct TwoWay<C> {
    pub channel: C,
    pub depth: usize,
}

impl<C: Channel> TwoWay<C> {
    fn exchange(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        for burst in bursts(rounds, self.depth) {
            (0..burst).try_for_each(|_| self.channel.send(lane))?;
            (0..burst).try_for_each(|_| self.channel.receive(lane))?;
            self.channel.finish_sends(lane)?;
        }
        Ok(())
    }
}

impl<C: Channel> Workload for TwoWay<C> {
    fn lead(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        self.exchange(lane, rounds)?;
        lane.await_signal()
    }

    fn follow(&mut self, lane: &mut Lane, rounds: usize) -> Result<()> {
        self.exchange(lane, rounds)?;
        lane.signal()
    }
}
