//! Runs a command under a time limit, and reads what it printed.

use std::collections::HashSet;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::rank;

const TIME_LIMIT: Duration = Duration::from_secs(40);

/// Each rank's error is much the same, and Open MPI's come with paragraphs of general advice.
const LINES_SHOWN: usize = 8;

/// A command that has been run.
pub struct Trial {
    pub output: String,
    /// Why it did not succeed.
    failure: Option<String>,
}

impl Trial {
    pub fn of(command: &mut Command) -> Self {
        Self::run(command).unwrap_or_else(|error| Self {
            output: format!("{error:#}"),
            failure: Some("it did not run".into()),
        })
    }

    fn run(command: &mut Command) -> Result<Self> {
        let (mut reader, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let name = command.get_program().display().to_string();
        let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        // It would hold the pipe open.
        command.stdout(Stdio::null()).stderr(Stdio::null());

        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let mut bytes = Vec::new();
            _ = reader.read_to_end(&mut bytes);
            _ = sender.send(String::from_utf8_lossy(&bytes).into_owned());
        })?;
        if let Ok(output) = receiver.recv_timeout(TIME_LIMIT) {
            let status = child.wait()?;
            let failure = (!status.success()).then(|| format!("it ended with {status}"));
            return Ok(Self { output, failure });
        }
        // Unlike `Child::kill`, this lets it end the ranks and remove its files.
        kill_process(Pid::from_child(&child), Signal::TERM)?;
        let output = receiver.recv_timeout(TIME_LIMIT / 4).unwrap_or_default();
        child.kill().and_then(|()| child.wait())?;
        Ok(Self { output, failure: Some(format!("it hung for {TIME_LIMIT:?}")) })
    }

    /// The error has what the job printed.
    pub fn delivered(&self) -> Result<()> {
        ensure!(
            self.failure.is_none() && self.fact(rank::DELIVERED).is_some(),
            self.explain("a job of two ranks")
        );
        Ok(())
    }

    /// Why `job` failed, with what it printed.
    pub fn explain(&self, job: &str) -> String {
        let failure = self.failure.as_deref().unwrap_or("its ranks never exchanged anything");
        let quoted = String::from_iter(self.complaints().map(|line| format!("\n| {line}")));
        format!("{job} failed: {failure}{quoted}")
    }

    fn complaints<'a>(&'a self) -> impl Iterator<Item = &'a str> {
        let boxes = self.output.split("-----").filter(|text| !text.contains("deprecated MCA"));
        let is_noise = |line: &str| {
            let is_of_other = line.contains("unable to open mca_") && !line.contains("bytelane");
            is_of_other || line.starts_with(rank::PREFIX) || !line.contains(char::is_alphabetic)
        };
        let mut seen = HashSet::new();
        // Open MPI starts a line with [host:pid].
        let is_new =
            move |line: &&'a str| seen.insert(line.split_once("] ").map_or(*line, |it| it.1));
        boxes
            .flat_map(str::lines)
            .filter(move |line| !is_noise(line))
            .filter(is_new)
            .take(LINES_SHOWN)
    }

    /// What a rank said with [`rank::state`].
    pub fn fact(&self, name: &str) -> Option<&str> {
        let start = format!("{}{name}=", rank::PREFIX);
        self.output.lines().find_map(|line| Some(line.split_once(&start)?.1))
    }

    /// From bytelane's report, whether its PML serves, or why not.
    pub fn verdict_on_pml(&self) -> Option<&str> {
        self.output.split_once("bytelane: the PML of rank 0 ")?.1.lines().next()
    }

    /// From bytelane's report, how one rank reached another: the transport, and its details.
    pub fn route(&self, from: usize, to: usize) -> Option<&str> {
        let (_, rest) = self.output.split_once(&format!("bytelane: rank {from} -> rank {to} ("))?;
        Some(rest.lines().next()?.split_once("): ")?.1)
    }

    /// Those of a job of two ranks.
    pub fn routes(&self) -> impl Iterator<Item = &str> {
        self.route(0, 1).into_iter().chain(self.route(1, 0))
    }
}
