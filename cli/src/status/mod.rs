//! `bytelane status`.

mod json;
mod text;

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use bytelane_status::{RunningJob, Status};

const BETWEEN_SHOWINGS: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Options {
    /// The start of its id, its program's name, or the pid of its launcher or of a rank
    job: Option<String>,
    /// Print JSON, with every rank of every job
    #[arg(long)]
    json: bool,
    /// Show it again every two seconds, until it ends
    #[arg(long)]
    watch: bool,
}

struct Job {
    id: String,
    status: Status,
}

pub fn run(options: &Options) -> Result<()> {
    let (mut out, mut has_seen_one) = (io::stdout().lock(), false);
    loop {
        let jobs = ask(options.job.as_deref().map(str::trim))?;
        if let Some(wish) = options.job.as_ref().filter(|_| !options.watch) {
            ensure!(
                !jobs.is_empty(),
                "none of your jobs on this node is {wish:?}; `bytelane status` lists them"
            );
        }
        if jobs.is_empty() && has_seen_one {
            return Ok(());
        }
        if options.json {
            json::write(&mut out, &jobs, options.watch)?;
        } else {
            if options.watch {
                write!(out, "{}", if out.is_terminal() { CLEAR_SCREEN } else { "\n" })?;
            }
            text::write(&mut out, &jobs)?;
        }
        if !options.watch {
            return Ok(());
        }
        has_seen_one |= !jobs.is_empty();
        thread::sleep(BETWEEN_SHOWINGS);
    }
}

/// All are asked at once, since each may take seconds.
fn ask(wish: Option<&str>) -> Result<Vec<Job>> {
    let mut running = RunningJob::list().context("cannot list this node's sockets; mount /proc")?;
    let id = |job: &RunningJob| format!("{:x}", job.id);
    if let Some(wish) = wish {
        let (named, others): (Vec<_>, _) =
            running.into_iter().partition(|job| job.pids().any(|pid| is_called(pid, wish)));
        // A pid may be the start of another job's id.
        running = match named.is_empty() {
            true => {
                others.into_iter().filter(|job| id(job).starts_with(&wish.to_lowercase())).collect()
            }
            false => named,
        };
    }
    Ok(thread::scope(|threads| {
        let ask = |job: &RunningJob| Some(Job { id: id(job), status: job.status()? });
        let answers = Vec::from_iter(running.iter().map(|job| threads.spawn(move || ask(job))));
        answers.into_iter().filter_map(|answer| answer.join().ok()?).collect()
    }))
}

fn is_called(pid: u32, wish: &str) -> bool {
    let facts = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let parent = facts.lines().find_map(|line| line.strip_prefix("PPid:")).map(str::trim);
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    program.file_name().is_some_and(|name| Some(name) == Path::new(wish).file_name())
        || wish == pid.to_string()
        || parent == Some(wish)
}
