//! Starts the ranks, for a user who gave no launcher.
//!
//! Rank 0 relays its rows to this process, which has the user's terminal and so does the output.

use std::env;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use super::cores;
use super::row::Row;

/// The command that runs this process's arguments on `ranks` ranks.
pub fn command(ranks: u32, threads: u16) -> Result<Command> {
    let mut command = Command::new(crate::mpirun::find(
        "start bytelane under another launcher, or use --one-process",
    )?);
    command.args(["--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]);
    // Open MPI 5 leaves that choice to PMIx.
    command.env("PMIX_MCA_ptl_base_if_include", "lo");
    if cores::warn_if_fewer_than(ranks as usize * usize::from(threads))? {
        command.args(["--bind-to", "none"]);
    } else {
        command.args(["--map-by", &format!("slot:PE={threads}"), "--bind-to", "core"]);
    }
    command
        .args(["-n", &ranks.to_string()])
        .arg(env::current_exe().context("cannot find this program's own file")?)
        .args(["bench", "--relay"])
        .args(env::args_os().skip(2));
    Ok(command)
}

pub fn relay_rows(mut command: Command, on_row: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let name = command.get_program().display().to_string();
    let end_with_this_process = || Ok(set_parent_process_death_signal(Some(Signal::TERM))?);
    // SAFETY: the closure makes one system call, and neither locks nor allocates.
    unsafe { command.pre_exec(end_with_this_process) };
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    let mut launcher = command.spawn().with_context(|| format!("cannot start {name}"))?;

    let relayed = read_rows(&mut launcher, on_row);
    if relayed.is_err() {
        // Unlike `Child::kill`, this lets it end the ranks and remove its files.
        kill_process(Pid::from_child(&launcher), Signal::TERM)?;
    }
    let status = launcher.wait()?;
    relayed?;
    ensure!(status.success(), "the job failed: {name} ended with {status}");
    Ok(())
}

fn read_rows(launcher: &mut Child, mut on_row: impl FnMut(Row) -> Result<()>) -> Result<()> {
    for line in BufReader::new(launcher.stdout.as_mut().expect("it was piped")).split(b'\n') {
        let line = line?;
        match serde_json::from_slice(&line) {
            Ok(row) => on_row(row)?,
            Err(_) => crate::tell(&format!("mpirun: {}", String::from_utf8_lossy(&line))),
        }
    }
    Ok(())
}
