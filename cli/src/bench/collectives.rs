//! Times a collective among all the ranks. Rank 0 keeps the time.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytelane::Comm;
use bytelane::comm::Sum;

use super::benchmark::{Benchmark, Unit};
use super::options::Plan;
use super::payload::Handling;
use super::row::Row;
use super::sampling::{self, Order};

pub const ELEMENT: usize = size_of::<f64>();

/// Only rank 0 calls `on_row`.
pub fn run(world: &Comm, plan: &Plan, mut on_row: impl FnMut(Row) -> Result<()>) -> Result<()> {
    for &size in &plan.sizes {
        let mut call = Call::new(world, plan, size / ELEMENT);
        if world.rank() == 0 {
            let take = |order, samples: &mut _| call.obey(Some(order), samples).map(drop);
            let timing = sampling::measure(plan, size, take)?;
            call.obey(None, &mut Vec::new())?;
            on_row(Row::of_lanes(size, Unit::Microseconds, &[timing]))?;
        } else {
            while call.obey(None, &mut Vec::new())? {}
        }
    }
    Ok(())
}

struct Call<'a> {
    world: &'a Comm,
    benchmark: Benchmark,
    handling: Handling,
    /// The elements of one rank's part.
    len: usize,
    input: Vec<f64>,
    output: Vec<f64>,
    round: u32,
}

impl<'a> Call<'a> {
    fn new(world: &'a Comm, plan: &Plan, len: usize) -> Self {
        let (benchmark, all) = (plan.options.benchmark, len * world.size() as usize);
        let lens = match benchmark {
            Benchmark::Gather | Benchmark::AllGather => [len, all],
            Benchmark::Scatter => [all, len],
            Benchmark::AllToAll => [all, all],
            _ => [len, 0],
        };
        let [input, output] = lens.map(|len| vec![0.0; len]);
        Self { world, benchmark, handling: plan.handling, len, input, output, round: 0 }
    }

    /// Carries out rank 0's order. False if it has none.
    fn obey(&mut self, order: Option<Order>, samples: &mut Vec<Duration>) -> Result<bool> {
        let mut counts = order.map_or([0; 2], |order| [order.samples, order.rounds]);
        self.world.broadcast_into(0, &mut counts)?;
        self.world.barrier()?;
        let mut start = Instant::now();
        for _ in 0..counts[0] {
            (0..counts[1]).try_for_each(|_| self.make())?;
            let end = Instant::now();
            samples.push(end - std::mem::replace(&mut start, end));
        }
        Ok(counts[0] > 0)
    }

    /// The root moves on each time, so that it cannot run ahead of the others.
    fn make(&mut self) -> Result<()> {
        self.round = self.round.wrapping_add(1);
        let (world, root) = (self.world, self.round % self.world.size());
        let is_touched = self.handling != Handling::Untouched;
        if is_touched {
            self.input.fill(f64::from(self.round) + f64::from(world.rank()));
        }
        let Self { input, output, .. } = self;
        match self.benchmark {
            Benchmark::Broadcast => world.broadcast_into(root, input),
            Benchmark::Reduce => world.reduce_in_place(root, input, Sum),
            Benchmark::AllReduce => world.all_reduce_in_place(input, Sum),
            Benchmark::Scan => world.scan_in_place(input, Sum),
            Benchmark::Gather => world.gather_into(root, input, output),
            Benchmark::Scatter => world.scatter_into(root, input, output),
            Benchmark::AllGather => world.all_gather_into(input, output),
            Benchmark::AllToAll => world.all_to_all_into(input, output),
            _ => world.barrier(),
        }?;
        if is_touched { self.check(root) } else { Ok(()) }
    }

    /// Reading a result is no quicker than checking it.
    fn check(&self, root: u32) -> Result<()> {
        let (rank, size) = (self.world.rank(), self.world.size());
        let of = |rank: u32| f64::from(self.round) + f64::from(rank);
        let holds =
            |part: &[f64], value: f64| part.iter().fold(true, |all, &it| all & (it == value));
        let is_right = match self.benchmark {
            Benchmark::Reduce | Benchmark::Gather if rank != root => true,
            Benchmark::Broadcast => holds(&self.input, of(root)),
            Benchmark::Scatter => holds(&self.output, of(root)),
            Benchmark::Reduce | Benchmark::AllReduce => holds(&self.input, (0..size).map(of).sum()),
            Benchmark::Scan => holds(&self.input, (0..=rank).map(of).sum()),
            _ => (0..).zip(self.output.chunks(self.len.max(1))).all(|(at, it)| holds(it, of(at))),
        };
        ensure!(is_right, "call {} gave a wrong result; please report this", self.round);
        Ok(())
    }
}
