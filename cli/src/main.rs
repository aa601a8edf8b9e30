//! The `bytelane` command.

mod bench;
mod info;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

/// What [`bytelane::modex::detected_kind`] gives when there is no launcher.
const NO_LAUNCHER: &str = "in-process";

/// Measures and inspects bytelane, a byte-transfer layer for the ranks of a parallel job.
#[derive(Parser)]
#[command(name = "bytelane", version)]
enum Command {
    /// Measure latency, bandwidth, message rate, puts, gets or atomics
    Bench(bench::Options),
    /// Show the launcher, what each transport can do here, and every setting
    Info(info::Options),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Bench(options) => bench::run(options),
        Command::Info(options) => info::run(&options),
    };
    match result {
        Err(error) if !reader_has_left(&error) => {
            tell(&format!("{error:#}"));
            ExitCode::FAILURE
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
