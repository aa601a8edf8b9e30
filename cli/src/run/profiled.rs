//! Runs `mpirun` as a child, so that the profile can be written after it. To whoever signals this
//! process or waits for it, it is still `mpirun`.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{self, Command, ExitStatus};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, getpgrp, kill_process, set_parent_process_death_signal};
use rustix::termios::tcgetpgrp;
use signal_hook::consts::signal::*;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tempfile::TempDir;

use crate::profile::{self, Output};

/// Those that mpirun acts on, or passes to the ranks.
const FORWARDED: [i32; 10] =
    [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGABRT, SIGALRM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT];

pub struct Profiled {
    output: Output,
    /// Beside the output, which other hosts are likelier to share than a temporary folder.
    parts: TempDir,
}

impl Profiled {
    pub fn new(file: &Path) -> Result<Self> {
        let output = Output::new(file)?;
        let parts = TempDir::with_prefix_in("bytelane-profile-", output.folder())?;
        Ok(Self { output, parts })
    }

    pub fn folder(&self) -> &Path {
        self.parts.path()
    }

    /// Ends this process as `mpirun` ends, unless that cannot start.
    pub fn run(self, mpirun: Command) -> Result<()> {
        let status = supervise(mpirun).context("cannot run mpirun")?;
        let written = self.write().inspect_err(|error| crate::tell(&format!("{error:#}")));
        status.signal().map(signal_hook::low_level::emulate_default_handler);
        process::exit(status.code().map_or(1, |code| code.max(written.is_err().into())))
    }

    fn write(mut self) -> Result<()> {
        let (folder, file) = (self.folder().to_owned(), self.output.path.clone());
        let remedy = format!("`bytelane profile {folder:?} --output {file:?}`");
        self.parts.disable_cleanup(true);
        let ranks = profile::read(&folder)?;
        if ranks.is_empty() {
            self.parts.disable_cleanup(false);
            crate::tell(
                "there is no profile: no rank started bytelane on a host that shares this folder",
            );
            return Ok(());
        }
        let missing = self
            .output
            .write(ranks)
            .with_context(|| format!("the figures are kept for {remedy}"))?;
        self.parts.disable_cleanup(missing.count() > 0);
        crate::tell(&match missing.count() {
            0 => format!("the profile is in {}", file.display()),
            _ => format!(
                "the profile lacks {}. If other hosts have their own {folder:?}, copy its files here, and run {remedy}",
                missing.named()
            ),
        });
        Ok(())
    }
}

/// A second SIGINT or SIGTERM makes mpirun leave its ranks behind, so each must reach it once.
fn supervise(mut mpirun: Command) -> io::Result<ExitStatus> {
    // Only the foreground group may read a terminal.
    let shares_group = tcgetpgrp(io::stdin()) == Ok(getpgrp());
    if !shares_group {
        mpirun.process_group(0);
    }
    // SAFETY: the closure makes one system call, and neither locks nor allocates.
    unsafe { mpirun.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
    // First, so that it inherits the signals that are ignored, as under nohup.
    let mut child = mpirun.spawn()?;
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(FORWARDED.iter().chain(&[SIGCHLD]))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for info in signals.wait().filter(|info| info.si_signo != SIGCHLD) {
            // The terminal signals the whole group.
            if let Some(signal) = Signal::from_named_raw(info.si_signo)
                .filter(|_| !shares_group || info.si_code != libc::SI_KERNEL)
            {
                _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    }
}
