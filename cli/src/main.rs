//! The `bytelane` command.

mod bench;
mod columns;
mod doctor;
mod exec;
mod info;
mod manual;
mod mpirun;
mod node;
mod place;
mod profile;
mod run;
mod status;
mod topo;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

/// What [`bytelane::modex::detected_kind`] gives when there is no launcher.
const NO_LAUNCHER: &str = "in-process";

/// Runs jobs on, measures and inspects bytelane, a byte-transfer layer for the ranks of a parallel job.
#[derive(Parser)]
#[command(name = "bytelane", version)]
enum Command {
    /// Start a job through Open MPI's mpirun, on bytelane and with each rank in its place
    Run(run::Options),
    /// Under any launcher: bind this rank, give it its GPUs and NICs, and become PROGRAM
    Exec(exec::Options),
    /// Show what the ranks of your running jobs wait for, and why a job stands still
    Status(status::Options),
    /// Make a page, or JSON, of the files that the ranks of a profiled job have left
    Profile(profile::Options),
    /// Show the CPUs, GPUs and NICs that each rank of a node would get, and why
    Place(place::Options),
    /// Show a node's tree, and how far each GPU is from each NIC
    Topo(topo::Options),
    /// Measure latency, bandwidth, message rate, puts, gets or atomics
    Bench(bench::Options),
    /// Show the launcher, what each transport can do here, and every setting
    Info(info::Options),
    /// Try the launcher, the component, the transports and the limits, and give remedies
    Doctor(doctor::Options),
    /// Print a script that completes this command's words in a shell
    Completions {
        /// The shell that will read it
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the man page, which `bytelane man | man -l -` shows
    Man,
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(options) => run::run(&options),
        Command::Exec(options) => exec::run(&options),
        Command::Status(options) => status::run(&options),
        Command::Profile(options) => profile::run(&options),
        Command::Place(options) => place::run(&options),
        Command::Topo(options) => topo::run(&options),
        Command::Bench(options) => bench::run(options),
        Command::Info(options) => info::run(&options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Completions { shell } => manual::print_completions(shell),
        Command::Man => manual::print_man_page(),
    };
    match result {
        Err(error) if !reader_has_left(&error) => {
            error.downcast_ref::<clap::Error>().inspect(|usage| usage.exit());
            tell(&format!("{error:#}"));
            error.downcast_ref().map_or(ExitCode::FAILURE, exec::CannotRun::exit_code)
        }
        _ => ExitCode::SUCCESS,
    }
}

/// As when the output is piped to `head`.
fn reader_has_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

/// Writes a line to standard error, in one piece so that the lines of several ranks do not mix.
fn tell(message: &str) {
    let _ = io::stderr().write_all(format!("bytelane: {message}\n").as_bytes());
}
