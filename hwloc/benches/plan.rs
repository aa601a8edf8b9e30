//! How long it takes to plan for 384 ranks.

#[path = "../tests/topology/machine.rs"]
mod machine;

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use bytelane_hwloc::Options;

use self::machine::{EFA, INFINIBAND, Machine, NVIDIA};

const RANKS: u32 = 384;
const RUNS: usize = 21;
const LIMIT: Duration = Duration::from_millis(50);

fn main() -> ExitCode {
    let accelerated: &[_] = &[NVIDIA, EFA, EFA, EFA, EFA];
    let mut is_in_time = true;
    for (name, machine) in [
        ("2 packages, 8 GPUs, 32 NICs", Machine::regular(2, 96, &[accelerated; 4])),
        ("24 packages, 24 NICs", Machine::regular(24, 8, &[&[INFINIBAND]])),
        ("24 packages, 24 GPUs, 96 NICs", Machine::regular(24, 8, &[accelerated])),
    ] {
        let node = machine.load();
        let mut times = [(); RUNS].map(|()| {
            let start = Instant::now();
            black_box(node.place(RANKS, &Options::default()).expect("the ranks fit"));
            start.elapsed()
        });
        times.sort();
        println!("{name}: median {:.2?}, slowest {:.2?}", times[RUNS / 2], times[RUNS - 1]);
        is_in_time &= times[RUNS / 2] < LIMIT;
    }
    if is_in_time { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
