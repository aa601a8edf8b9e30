//! Measures bytelane against a peer, in alternating runs, and prints the ratios.

mod comparison;
mod contender;
mod figure;
mod native;
mod nccl;
mod size;
mod table;
mod target;
mod ucx;

use std::process::ExitCode;

use bytelane_tests::{Btl, TwoHosts};
use clap::Parser;

use crate::contender::{Conditions, Contender, OpenMpi};
use crate::figure::{Figure, Series};
use crate::native::{Native, Traffic};
use crate::nccl::NcclPlugin;
use crate::ucx::UcxPerftest;

/// Runs one MPI benchmark on bytelane and on vader by turns, and prints the median ratios.
#[derive(Parser)]
#[command(bin_name = "scripts/compare")]
struct Options {
    /// latency, bandwidth, two-way or rate, with sizes as in `latency:8,64k,1MiB`. Without sizes,
    /// every power of two up to 16 MiB [default: the figures that have a target]
    #[arg(value_name = "METRIC[:SIZES]")]
    series: Vec<Series>,
    /// How many times each contender runs
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..))]
    pairs: u32,
    /// Put the ranks on two hosts (network namespaces), where the peer is Open MPI's tcp BTL
    #[arg(long, conflicts_with = "no_cma")]
    hosts: bool,
    /// Run the peer against itself, to see how far noise alone moves a ratio
    #[arg(long)]
    noise: bool,
    /// Measure the Rust API instead: `bytelane bench` against ucx_perftest, its puts against vader,
    /// and two threads against two processes
    #[arg(long, conflicts_with_all = ["series", "hosts", "noise", "Conditions"])]
    native: bool,
    /// Measure the NCCL plugin instead, against `bytelane bench`, on two hosts with two links
    #[arg(long, conflicts_with_all = ["series", "hosts", "noise", "native", "Conditions"])]
    nccl: bool,
    #[command(flatten)]
    conditions: Conditions,
}

impl Options {
    fn chosen_figures(&self) -> Option<Vec<Figure>> {
        let figures = self.series.iter().flat_map(|series| &series.0);
        (!self.series.is_empty()).then(|| figures.copied().collect())
    }
}

fn compare_btls(options: &Options) -> Result<(), String> {
    let hosts = options.hosts.then(TwoHosts::new).transpose()?;
    let (peer, targets) = if options.hosts {
        (Btl::Tcp, target::AGAINST_TCP)
    } else {
        (Btl::Vader, target::AGAINST_VADER)
    };
    let [subject, baseline] = [if options.noise { peer } else { Btl::Bytelane }, peer]
        .map(|btl| OpenMpi::new(btl, options.conditions).across(hosts));
    let figures = options.chosen_figures().unwrap_or_else(|| target::figures(targets));
    let comparisons = comparison::compare(&subject, &baseline, &figures, options.pairs)?;

    let targets_apply = !options.noise && options.conditions == Conditions::default();
    let targets = if targets_apply { targets } else { &[] };
    table::print(subject.name(), baseline.name(), &comparisons, targets);
    Ok(())
}

fn compare_native(pairs: u32) -> Result<(), String> {
    let program = bytelane_tests::installed_command()?;
    let [processes, threads, puts] =
        [Traffic::BetweenProcesses, Traffic::BetweenThreads, Traffic::Puts]
            .map(|traffic| Native { program: &program, traffic });
    let vader = OpenMpi::new(Btl::Vader, Conditions::default());
    let contests: [(&str, &dyn Contender, &dyn Contender, _); 3] = [
        ("bytelane against UCX's lowest layer", &processes, &UcxPerftest, target::AGAINST_UCX),
        ("bytelane's puts against MPI messages", &puts, &vader, target::PUTS_AGAINST_VADER),
        ("bytelane against itself", &threads, &processes, target::THREADS_AGAINST_PROCESSES),
    ];
    for (title, subject, baseline, targets) in contests {
        let comparisons = comparison::compare(subject, baseline, &target::figures(targets), pairs)?;
        println!("\n{title}");
        table::print(subject.name(), baseline.name(), &comparisons, targets);
    }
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

fn main() -> ExitCode {
    let options = Options::parse();
    let result = match options {
        Options { native: true, pairs, .. } => compare_native(pairs),
        Options { nccl: true, pairs, .. } => compare_nccl(pairs),
        _ => compare_btls(&options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("compare: {error}");
            ExitCode::FAILURE
        }
    }
}
