//! An rsmpi program that streams plain `Vec`s. Its method, arguments and output are those of
//! `mpi_bench.c`, for bandwidth alone.

#[path = "common/timing.rs"]
mod timing;

use std::time::Instant;

use clap::Parser;
use mpi::datatype::DynBufferMut;
use mpi::request::{self, WaitGuard};
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

#[global_allocator]
static ALLOCATOR: bytelane::Allocator = bytelane::Allocator;

const WINDOW: usize = 64;
const WINDOW_BYTES: usize = 64 << 20;

#[derive(Parser)]
struct Options {
    /// The sender writes each payload, and the receiver reads it
    #[arg(long)]
    touch: bool,
    /// How long to measure each size
    #[arg(long, value_name = "SECONDS", default_value_t = 0.04)]
    time: f64,
    #[arg(value_name = "bandwidth:BYTES", required = true, value_parser = parse_size)]
    sizes: Vec<usize>,
}

fn parse_size(figure: &str) -> Result<usize, &'static str> {
    let bytes = figure.strip_prefix("bandwidth:").and_then(|bytes| bytes.parse::<i32>().ok());
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or("expected bandwidth:BYTES, under 2 GiB")
}

struct Stream<'a> {
    world: &'a SimpleCommunicator,
    window: usize,
    /// One for each message of the window if they are touched, and otherwise one for all.
    buffers: Vec<Vec<u8>>,
    touch: bool,
    /// Fills this round's payloads.
    stamp: u8,
}

impl<'a> Stream<'a> {
    fn new(world: &'a SimpleCommunicator, size: usize, touch: bool) -> Self {
        let window = (WINDOW_BYTES / size.next_power_of_two()).clamp(1, WINDOW);
        let buffers = vec![vec![1; size]; if touch { window } else { 1 }];
        Self { world, window, buffers, touch, stamp: 0 }
    }

    fn send_window(&mut self) {
        let receiver = self.world.process_at_rank(1);
        request::scope(|scope| {
            let send = |payload| WaitGuard::from(receiver.immediate_send(scope, payload));
            let _sends: Vec<_> = if self.touch {
                let written = self.buffers.iter_mut().map(|buffer| {
                    buffer.fill(self.stamp);
                    &buffer[..]
                });
                written.map(send).collect()
            } else {
                (0..self.window).map(|_| send(&self.buffers[0][..])).collect()
            };
        });
        receiver.receive_into::<[u8]>(&mut []);
    }

    fn receive_window(&mut self) {
        let sender = self.world.process_at_rank(0);
        let count = self.buffers.len();
        let place = |message| {
            let buffer: &mut Vec<u8> = &mut self.buffers[message % count];
            let (start, length) = (buffer.as_mut_ptr(), buffer.len() as i32);
            // SAFETY: the buffer outlives the receives, and nothing reads it until all have ended.
            // Untouched ones overlap, as is customary, which slices could not express.
            unsafe { DynBufferMut::from_raw(start, length, u8::equivalent_datatype()) }
        };
        let mut places: Vec<_> = (0..self.window).map(place).collect();
        request::scope(|scope| {
            let receive = |place| WaitGuard::from(sender.immediate_receive_into(scope, place));
            let _receives: Vec<_> = places.iter_mut().map(receive).collect();
        });
        for buffer in self.buffers.iter().filter(|_| self.touch) {
            let difference = buffer.iter().fold(0, |bits, byte| bits | (byte ^ self.stamp));
            assert_eq!(difference, 0, "a payload arrived changed");
        }
        sender.send::<[u8]>(&[]);
    }

    /// Both ranks return rank 0's time, so that they agree on how many rounds come next.
    fn time_rounds(&mut self, rounds: u32) -> f64 {
        self.world.barrier();
        let start = Instant::now();
        for _ in 0..rounds {
            self.stamp = self.stamp.wrapping_add(1);
            if self.world.rank() == 0 { self.send_window() } else { self.receive_window() }
        }
        let mut seconds = start.elapsed().as_secs_f64();
        self.world.process_at_rank(0).broadcast_into(&mut seconds);
        seconds
    }

    fn messages_per_second(&mut self, time: f64) -> f64 {
        self.window as f64 / timing::seconds_per_round(time, |rounds| self.time_rounds(rounds))
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::parse();
    let universe = mpi::initialize().expect("MPI is initialised only here");
    let world = universe.world();
    if world.size() != 2 {
        return Err("vec_stream takes two ranks; start it with `mpirun -n 2`".into());
    }

    for size in options.sizes {
        let rate = Stream::new(&world, size, options.touch).messages_per_second(options.time);
        if world.rank() == 0 {
            println!("bandwidth {size} {} GB/s", rate * size as f64 / 1e9);
        }
    }
    Ok(())
}
