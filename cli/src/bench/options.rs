//! The command line, and the checks that need no job.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytelane::Settings;
use bytelane::raw::MAX_DEVICES;
use bytelane::settings::parse_size;
use clap::value_parser;

use super::benchmark::{Benchmark, Unit};
use super::collectives::ELEMENT;
use super::memory::Memory;
use super::payload::Handling;
use super::sizes::Sizes;

const MOST_IN_FLIGHT: usize = 64;

/// Each transfer in flight owns a buffer, and many large ones would measure the cache's misses.
const MOST_BYTES_IN_FLIGHT: usize = 1 << 20;

#[derive(clap::Args, Clone, Debug)]
#[command(after_help = "Without a launcher, this starts its ranks through Open MPI's mpirun, or \
                        the one that MPIRUN names.\nUnder a launcher, rank r of N works with \
                        rank r + N/2, and all take part in a collective.")]
pub struct Options {
    pub benchmark: Benchmark,
    /// A size (64k, 64KiB), a list (8,4k) or a range that doubles (8..1M)
    /// [default: 1..4M; rate 1..4k; atomic 4,8; collectives 8..1M, for each rank's part]
    #[arg(long, value_name = "SIZES", allow_negative_numbers = true)]
    size: Option<Sizes>,
    /// Where buffers and windows lie
    #[arg(long, value_name = "KIND", default_value = "host", ignore_case = true)]
    pub memory: Memory,
    /// Threads per rank, each with a device that talks to the same device of the partner
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(1..=i64::from(MAX_DEVICES)))]
    pub threads: u16,
    /// Pairs of ranks to start [default: 1, or half the launcher's ranks]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub pairs: Option<u16>,
    /// Ranks to start for a collective [default: 2, or the launcher's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    #[arg(conflicts_with_all = ["pairs", "one_process", "threads", "memory"])]
    pub ranks: Option<u16>,
    /// Run between threads of this process, on different cores, instead of between ranks
    #[arg(long, conflicts_with = "pairs")]
    pub one_process: bool,
    /// How long to measure each size, after warming up for a quarter of that
    #[arg(long, default_value = "200ms", value_parser = parse_time)]
    pub time: Duration,
    /// The sender writes each payload, and the receiver reads it
    #[arg(long)]
    touch: bool,
    /// Like --touch, and check every byte; the checking is timed too
    #[arg(long)]
    validate: bool,
    /// Print JSON instead of a table
    #[arg(long, conflicts_with = "csv")]
    pub json: bool,
    /// Print CSV instead of a table
    #[arg(long)]
    pub csv: bool,
    /// Also draw a plot in this file
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    /// Print each row as a line of JSON, for the `bytelane` that launched this job
    #[arg(long, hide = true)]
    pub relay: bool,
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_millis(1)..=Duration::from_secs(3600);
    let time = humantime::parse_duration(text).ok().filter(|time| sensible.contains(time));
    time.ok_or("write a time from 1ms to 1h with its unit, such as 50ms or 2s")
}

fn check_for_collective(options: &Options, sizes: &[usize]) -> Result<()> {
    let Options { benchmark, pairs, one_process, threads, memory, .. } = *options;
    if !benchmark.is_collective() {
        ensure!(options.ranks.is_none(), "{benchmark} runs between pairs of ranks; give --pairs");
        return Ok(());
    }
    ensure!(
        pairs.is_none() && !one_process && threads == 1 && memory == Memory::Host,
        "{benchmark} runs on one thread of each rank, in the host's memory; give only --ranks"
    );
    ensure!(
        benchmark != Benchmark::Barrier || sizes == [0],
        "a barrier moves no bytes; leave --size out"
    );
    ensure!(
        sizes.iter().all(|size| size.is_multiple_of(ELEMENT)),
        "collectives move doubles; give sizes that are multiples of {ELEMENT}"
    );
    Ok(())
}

/// Options that make sense together, with their defaults filled in.
#[derive(Clone, Debug)]
pub struct Plan {
    pub options: Options,
    pub sizes: Vec<usize>,
    pub handling: Handling,
    most_in_flight: usize,
}

impl Plan {
    pub fn new(options: Options, settings: &Settings) -> Result<Self> {
        let benchmark = options.benchmark;
        let default_sizes = || benchmark.default_sizes().parse().expect("valid default sizes");
        let Sizes(sizes) = options.size.clone().unwrap_or_else(default_sizes);
        ensure!(
            benchmark != Benchmark::Atomic || sizes.iter().all(|size| matches!(size, 4 | 8)),
            "atomics work on 4 or 8 bytes; give --size 4, 8 or 4,8"
        );
        ensure!(
            benchmark != Benchmark::Atomic || options.memory == Memory::Host,
            "atomics do not work on GPU memory; leave --memory out, or measure `put` or `get`"
        );
        ensure!(
            benchmark.unit() != Unit::GigabytesPerSecond || !sizes.contains(&0),
            "a size of 0 has no bandwidth; start --size at 1, or measure `rate`"
        );
        ensure!(
            !options.one_process || options.threads <= MAX_DEVICES / 2,
            "--one-process takes two of {MAX_DEVICES} devices for each of --threads; \
             choose at most {}",
            MAX_DEVICES / 2
        );
        check_for_collective(&options, &sizes)?;
        let handling = match (options.validate, options.touch) {
            (true, _) => Handling::Validated,
            (false, true) => Handling::Touched,
            (false, false) => Handling::Untouched,
        };
        let most_in_flight = settings
            .iter()
            .filter(|(setting, ..)| matches!(setting.name, "descriptors" | "completion_queue"))
            .filter_map(|(_, value, _)| parse_size(value))
            .fold(MOST_IN_FLIGHT, usize::min);
        Ok(Self { options, sizes, handling, most_in_flight })
    }

    /// How many transfers of `size` bytes may be unfinished at once.
    pub fn depth(&self, size: usize) -> usize {
        if !self.options.benchmark.is_pipelined() {
            return 1;
        }
        (MOST_BYTES_IN_FLIGHT / size.max(1)).max(2).min(self.most_in_flight)
    }
}
