//! An ordinary rsmpi ping-pong. It knows nothing of the transport beneath it.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

/// Message sizes in bytes, each with enough round trips to fill some tens of milliseconds.
const RUNS: [(usize, u32); 4] = [(8, 100_000), (4096, 20_000), (65_536, 4000), (1 << 20, 400)];

fn main() -> ExitCode {
    let universe = mpi::initialize().expect("MPI is initialised only here");
    let world = universe.world();
    if world.size() != 2 {
        eprintln!("a ping-pong takes two players; start it with `mpirun -n 2`");
        return ExitCode::FAILURE;
    }

    for (size, round_trips) in RUNS {
        let warm_up_trips = round_trips / 10;
        rally(&world, size, warm_up_trips);
        let seconds = rally(&world, size, round_trips).as_secs_f64() / f64::from(2 * round_trips);
        if world.rank() == 0 {
            let microseconds = seconds * 1e6;
            let gigabytes_per_second = size as f64 / seconds / 1e9;
            println!("{size:9} B {microseconds:9.2} us one way {gigabytes_per_second:7.2} GB/s");
        }
    }
    ExitCode::SUCCESS
}

fn rally(world: &SimpleCommunicator, size: usize, round_trips: u32) -> Duration {
    let opponent = world.process_at_rank(1 - world.rank());
    let serves = world.rank() == 0;
    let outgoing = vec![7u8; size];
    let mut incoming = vec![0u8; size];

    world.barrier();
    let start = Instant::now();
    for _ in 0..round_trips {
        if serves {
            opponent.send(&outgoing[..]);
        }
        opponent.receive_into(&mut incoming[..]);
        if !serves {
            opponent.send(&outgoing[..]);
        }
    }
    let elapsed = start.elapsed();
    assert!(incoming == outgoing, "the ball arrived changed");
    elapsed
}
