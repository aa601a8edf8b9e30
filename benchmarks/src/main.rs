//! Measures bytelane against a peer, in alternating runs, and prints the ratios.

mod allocator;
mod applications;
mod bare;
mod comparison;
mod contender;
mod crowd;
mod fi_pingpong;
mod figure;
mod launch;
mod native;
mod native_contests;
mod nccl;
mod peers;
mod rounds;
mod rust_api;
mod size;
mod suite;
mod table;
mod target;
mod threads;
mod ucx;

use std::path::PathBuf;
use std::process::ExitCode;

use bytelane_tests::{Btl, TwoHosts};
use clap::Parser;

use crate::contender::{Conditions, Contender, OpenMpi};
use crate::figure::{Figure, Series};
use crate::native::{Native, Traffic};
use crate::nccl::NcclPlugin;
use crate::suite::Suite;

/// Runs one MPI benchmark on bytelane and on vader by turns, and prints the median ratios.
#[derive(Parser)]
#[command(bin_name = "scripts/compare")]
struct Options {
    /// latency, bandwidth, two-way or rate; one of the patterns halo, strided, transpose, dot, updates,
    /// deep, busy and blocking; or one of the collectives barrier, all-reduce, broadcast, all-gather,
    /// all-to-all, reduce, reduce-scatter and scan. Sizes are as in `latency:8,64k,1MiB`, or else every
    /// power of two from 8 B to 4 MiB [default: the figures that have a target]
    #[arg(value_name = "METRIC[:SIZES]")]
    series: Vec<Series>,
    /// How many times each contender runs; with --peers or --rsmpi the default is 7
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(visible_alias = "rounds", default_value_if("peers", "true", "7"))]
    #[arg(default_value_if("rsmpi", "true", "7"))]
    pairs: u32,
    /// Put the ranks on two hosts (network namespaces), where the peer is Open MPI's tcp BTL
    #[arg(long, conflicts_with = "no_cma")]
    hosts: bool,
    /// Run the peer against itself, to see how far noise alone moves a ratio
    #[arg(long)]
    noise: bool,
    /// Run bytelane with a profile against bytelane without, on the applications or any figures
    #[arg(long, conflicts_with = "noise")]
    profiled: bool,
    /// Measure the Rust API instead: `bytelane bench` against ucx_perftest and the bare limits, its
    /// puts against vader, and two threads against two processes. With --hosts, against fi_pingpong
    #[arg(long, group = "mode", conflicts_with_all = ["series", "noise", "Conditions"])]
    native: bool,
    /// Measure the NCCL plugin instead, against `bytelane bench`, on two hosts with two links
    #[arg(long, group = "mode", conflicts_with_all = ["series", "hosts", "noise", "Conditions"])]
    nccl: bool,
    /// Measure against every MPI that Debian and conda-forge offer [default figures: sweeps of
    /// latency, bandwidth and two-way]
    #[arg(long, group = "mode", conflicts_with = "noise")]
    peers: bool,
    /// Measure communicators against rsmpi on each Open MPI: a ping-pong, an all-reduce and the examples
    #[arg(long, group = "mode", conflicts_with_all = ["series", "hosts", "noise", "Conditions"])]
    rsmpi: bool,
    /// Measure the patterns of applications, at the sizes that have a target
    #[arg(long, conflicts_with = "series")]
    patterns: bool,
    /// Measure the collectives that have a target
    #[arg(long, conflicts_with_all = ["series", "patterns"])]
    collectives: bool,
    /// Measure two threads of one rank, each exchanging with itself, against two such ranks
    #[arg(long, group = "mode", conflicts_with_all = ["series", "hosts", "noise", "Conditions"])]
    own_threads: bool,
    #[command(flatten)]
    files: peers::Files,
    /// Measure the bandwidth of an rsmpi program that sends plain Vecs
    #[arg(long, group = "mode", conflicts_with_all = ["series", "hosts", "noise", "threads"])]
    allocator: bool,
    /// Measure hpcc's PTRANS, MPIFFT and MPIRandomAccess, and LAMMPS
    #[arg(long, group = "mode", conflicts_with_all = ["series", "touch", "threads", "time"])]
    applications: bool,
    /// Crowd two cores: start-up and the idle poll among 64 ranks
    #[arg(long, group = "mode", conflicts_with_all = ["series", "hosts", "Conditions"])]
    crowd: bool,
    /// Measure what a rank costs among so many: descriptors, memory, MPI_Init and the first all-to-all
    #[arg(long, group = "mode", conflicts_with_all = ["series", "hosts", "Conditions"])]
    #[arg(value_name = "RANKS", num_args = 0..=1, value_delimiter = ',', default_missing_value = "16,64,160")]
    #[arg(value_parser = clap::value_parser!(u16).range(2..))]
    scale: Option<Vec<u16>>,
    /// Time a whole job of two ranks under `bytelane run`, against mpirun
    #[arg(long, group = "mode", conflicts_with_all = ["series", "hosts", "noise", "Conditions"])]
    launch: bool,
    /// Measure with NetPIPE
    #[arg(long, group = "mode", conflicts_with_all = ["touch", "threads", "time"])]
    netpipe: bool,
    /// Measure with the OSU micro-benchmarks in DIR, such as osu_latency or osu_allreduce
    #[arg(long, group = "mode", conflicts_with_all = ["touch", "threads", "time"])]
    #[arg(value_name = "DIR")]
    osu: Option<PathBuf>,
    #[command(flatten)]
    conditions: Conditions,
}

impl Options {
    fn chosen_figures(&self) -> Option<Vec<Figure>> {
        if self.patterns {
            return Some([&target::APPLICATION_PATTERNS[..], &target::HARD_PATTERNS].concat());
        }
        if self.collectives
            || (self.conditions.is_crowded() && !self.hosts && self.series.is_empty())
        {
            return Some(target::collectives());
        }
        let figures = self.series.iter().flat_map(|series| &series.0);
        (!self.series.is_empty()).then(|| figures.copied().collect())
    }
}

fn compare_btls(options: &Options) -> Result<(), String> {
    let hosts = options.hosts.then(TwoHosts::new).transpose()?;
    let (peer, targets) = match (options.hosts, options.conditions.is_crowded()) {
        (true, true) => (Btl::Vader, target::against_open_mpi(options.conditions, true)),
        (true, false) => (Btl::Tcp, target::AGAINST_TCP),
        (false, _) => (Btl::Vader, target::AGAINST_VADER),
    };
    let [subject, baseline] = [if options.noise { peer } else { Btl::Bytelane }, peer]
        .map(|btl| OpenMpi::new(btl, options.conditions).across(hosts));
    let [subject, baseline] = match options.profiled {
        true => [subject.clone().profiled(), subject],
        false => [subject, baseline],
    };
    if options.applications {
        return applications::compare(&subject, &baseline, options.pairs);
    }
    let figures = options.chosen_figures().unwrap_or_else(|| target::figures(targets));
    let comparisons = match Suite::chosen(options.netpipe, options.osu.as_deref(), &figures)? {
        Some(suite) => suite.compare(&subject, &baseline, &figures, options.pairs)?,
        None => comparison::compare(&subject, &baseline, &figures, options.pairs)?,
    };

    let targets = target::against_open_mpi(options.conditions, options.hosts);
    let targets = if options.noise || options.profiled { &[] } else { targets };
    table::print(subject.name(), baseline.name(), &comparisons, targets);
    Ok(())
}

fn compare_nccl(pairs: u32) -> Result<(), String> {
    let program = bytelane_tests::installed_command()?;
    let hosts = TwoHosts::new()?.with_second_link();
    let plugin = NcclPlugin::beside(&program, hosts);
    let native = Native { program: &program, traffic: Traffic::BetweenHosts(hosts) };
    let targets = target::PLUGIN_AGAINST_NATIVE;
    let comparisons = comparison::compare(&plugin, &native, &target::figures(targets), pairs)?;
    table::print(plugin.name(), native.name(), &comparisons, targets);
    Ok(())
}

fn compare(options: Options) -> Result<(), String> {
    options.conditions.is_crowded().then(crowd::keep_to_two_cores).transpose()?;
    match options {
        Options { peers: false, rsmpi: false, ref files, .. } if files.paths().next().is_some() => {
            Err("--plot and --csv keep the results of --peers and --rsmpi; add one".into())
        }
        Options { native: true, hosts: true, pairs, .. } => native_contests::on_two_hosts(pairs),
        Options { native: true, pairs, .. } => native_contests::on_one_host(pairs),
        Options { allocator: true, conditions, pairs, .. } => allocator::compare(conditions, pairs),
        Options { peers: true, conditions, hosts, pairs, ref files, .. } => {
            peers::compare(options.chosen_figures(), conditions, hosts, pairs, files)
        }
        Options { rsmpi: true, conditions, pairs, ref files, .. } => {
            rust_api::compare(conditions, pairs, files)
        }
        Options { nccl: true, pairs, .. } => compare_nccl(pairs),
        Options { crowd: true, pairs, noise, .. } => crowd::compare([target::CROWD], pairs, noise),
        Options { scale: Some(ref sizes), pairs, noise, .. } => crowd::compare(
            sizes.iter().map(|&ranks| (ranks.into(), target::FULL_NODE)),
            pairs,
            noise,
        ),
        Options { launch: true, pairs, .. } => launch::compare(pairs),
        Options { own_threads: true, pairs, .. } => threads::compare(pairs),
        _ => compare_btls(&options),
    }
}

fn main() -> ExitCode {
    match compare(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("compare: {error}");
            ExitCode::FAILURE
        }
    }
}
