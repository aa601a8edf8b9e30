//! The examples' programs, a ping-pong and an all-reduce, between two ranks. Its method, arguments and
//! output are those of `mpi_bench.c`.

mod crossing;
#[path = "../../../examples/src/bin/bfs/graph.rs"]
mod graph;
#[path = "../../../examples/src/bin/cg/grid.rs"]
mod grid;
#[path = "../../../examples/src/bin/sample_sort/keys.rs"]
mod keys;
mod on_rsmpi;
#[path = "../../../examples/src/bin/bfs/search.rs"]
mod search;
#[path = "../../../examples/src/bin/cg/solver.rs"]
mod solver;
#[path = "../../../examples/src/bin/sample_sort/sort.rs"]
mod sort;
#[path = "../common/timing.rs"]
mod timing;

use std::cell::RefCell;
use std::hint::black_box;
use std::time::Instant;

use bytelane::comm::Sum;
use bytelane::{Comm, Device, Job, Tag};
use clap::{Parser, ValueEnum};
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

use crate::crossing::Line;
use crate::graph::Graph;
use crate::grid::Row;

const TAG: Tag = Tag::new(0);

#[derive(Parser)]
struct Options {
    #[arg(long, value_enum, default_value = "rsmpi")]
    api: Api,
    /// How long to measure each figure
    #[arg(long, value_name = "SECONDS", default_value_t = 0.04)]
    time: f64,
    /// latency:8, all-reduce:8, barrier:0, crossing:64, or sort, bfs or cg with the bytes of each rank's data
    #[arg(value_name = "METRIC:BYTES", required = true)]
    figures: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Api {
    Rsmpi,
    Comm,
    /// As `comm`, but with the ping-pong on a `Device`
    Device,
}

/// What is timed.
trait Library {
    fn rank(&self) -> u32;
    fn barrier(&self);
    fn sum(&self, value: f64) -> f64;
    fn send(&self, to: u32, word: u64);
    fn receive(&self, from: u32) -> u64;
    fn sort(&self, keys: Vec<u64>) -> Vec<u64>;
    fn search(&self, graph: Graph) -> Vec<u32>;
    fn solve(&self, b: &[Row]) -> Vec<Row>;
}

impl Library for SimpleCommunicator {
    fn rank(&self) -> u32 {
        Communicator::rank(self) as u32
    }

    fn barrier(&self) {
        CommunicatorCollectives::barrier(self);
    }

    fn sum(&self, value: f64) -> f64 {
        on_rsmpi::sum(self, value)
    }

    fn send(&self, to: u32, word: u64) {
        self.process_at_rank(to as i32).send(&word);
    }

    fn receive(&self, from: u32) -> u64 {
        let mut word = 0;
        self.process_at_rank(from as i32).receive_into(&mut word);
        word
    }

    fn sort(&self, keys: Vec<u64>) -> Vec<u64> {
        on_rsmpi::sort(self, keys)
    }

    fn search(&self, graph: Graph) -> Vec<u32> {
        on_rsmpi::search(self, graph)
    }

    fn solve(&self, b: &[Row]) -> Vec<Row> {
        on_rsmpi::solve(self, b)
    }
}

/// The device, if there is one, carries the ping-pong.
impl Library for (&Comm, Option<RefCell<Device>>) {
    fn rank(&self) -> u32 {
        self.0.rank()
    }

    fn barrier(&self) {
        self.0.barrier().unwrap();
    }

    fn sum(&self, value: f64) -> f64 {
        self.0.all_reduce(value, Sum).unwrap()
    }

    fn send(&self, to: u32, word: u64) {
        match &self.1 {
            Some(device) => device.borrow_mut().send((to, 1), TAG, &word.to_ne_bytes()).unwrap(),
            None => self.0.send(to, TAG, &[word]).unwrap(),
        }
    }

    fn receive(&self, from: u32) -> u64 {
        let Some(device) = &self.1 else {
            let mut word = [0];
            return self.0.recv_into(from, TAG, &mut word).map(|_| word[0]).unwrap();
        };
        u64::from_ne_bytes(device.borrow_mut().recv().unwrap().bytes().try_into().unwrap())
    }

    fn sort(&self, keys: Vec<u64>) -> Vec<u64> {
        sort::sort(self.0, keys).unwrap()
    }

    fn search(&self, graph: Graph) -> Vec<u32> {
        search::search(self.0, graph).unwrap()
    }

    fn solve(&self, b: &[Row]) -> Vec<Row> {
        solver::solve(self.0, b).unwrap()
    }
}

fn microseconds(library: &impl Library, time: f64, mut round: impl FnMut(u32)) -> f64 {
    let time_rounds = |rounds| {
        library.barrier();
        let start = Instant::now();
        (0..rounds).for_each(&mut round);
        library.sum(if library.rank() == 0 { start.elapsed().as_secs_f64() } else { 0.0 })
    };
    1e6 * timing::seconds_per_round(time, time_rounds)
}

fn measure(library: &impl Library, time: f64, (metric, bytes): (&str, usize)) -> Option<f64> {
    let rank = library.rank();
    Some(match (metric, bytes) {
        ("barrier", _) => microseconds(library, time, |_| library.barrier()),
        ("latency", 8) if rank == 0 => {
            let ping = |round: u32| {
                library.send(1, round.into());
                assert_eq!(library.receive(1), round.into());
            };
            microseconds(library, time, ping) / 2.0
        }
        ("latency", 8) => microseconds(library, time, |_| library.send(0, library.receive(0))),
        ("all-reduce", 8) => microseconds(library, time, |round| {
            assert_eq!(library.sum(round.into()), 2.0 * f64::from(round));
        }),
        ("sort", _) => {
            let keys = keys::generate(rank, bytes / size_of::<u64>());
            microseconds(library, time, |_| drop(black_box(library.sort(keys.clone()))))
        }
        ("bfs", _) => {
            let graph = Graph { side: (2 * bytes / size_of::<u32>()).isqrt() as u32 };
            microseconds(library, time, |_| drop(black_box(library.search(graph))))
        }
        ("cg", _) => {
            let b = grid::generate(rank, bytes / size_of::<Row>());
            microseconds(library, time, |_| drop(black_box(library.solve(&b))))
        }
        _ => return None,
    })
}

fn measure_all(
    library: &impl Library,
    options: &Options,
) -> Result<(), Box<dyn std::error::Error>> {
    if library.sum(1.0) != 2.0 {
        return Err("it takes two ranks; start it with `mpirun -n 2`".into());
    }
    let mut line = Line::share(library.rank(), || library.barrier())?;
    for figure in &options.figures {
        let unknown = || format!("`{figure}` is no figure; see --help");
        let (metric, bytes) = figure.split_once(':').ok_or_else(unknown)?;
        library.barrier();
        let (value, unit) = match metric {
            "crossing" => (1e9 * line.seconds_per_crossing(), "ns"),
            _ => (
                measure(library, options.time, (metric, bytes.parse()?)).ok_or_else(unknown)?,
                "us",
            ),
        };
        if library.rank() == 0 {
            println!("{metric} {bytes} {value} {unit}");
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::parse();
    match options.api {
        Api::Rsmpi => measure_all(&mpi::initialize().ok_or("MPI has started")?.world(), &options),
        Api::Comm => bytelane::run(|world| measure_all(&(world, None), &options)),
        Api::Device => Job::builder()
            .devices(2)
            .join()?
            .run(|world| measure_all(&(world, Some(world.job().device(1)?.into())), &options)),
    }
}
