//! Benchmarks under the user's launcher, and under the one that the command starts.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use bytelane_tests::find_or_skip;

use crate::run::{PROGRAM, assert_refused, assert_results, bytelane, json, run};

const BENCH: &str = "bench bandwidth --size 8,64k --time 2ms --validate --json";

fn under_open_mpi(ranks: &str) -> Option<Command> {
    let mut command = Command::new(find_or_skip("mpirun.openmpi", "openmpi-bin")?);
    command.args(["--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]);
    command.args(["-n", ranks, PROGRAM]).args(BENCH.split(' '));
    Some(command)
}

#[test]
fn open_mpi_ranks_form_pairs() {
    let Some(command) = under_open_mpi("4") else { return };
    let document = json(command);
    assert_results(&document, &[8, 65536], "GB/s");
    assert_eq!(document["pairs"], 2);
}

#[test]
fn mpich_ranks_form_a_pair() {
    let Some(mpiexec) = find_or_skip("mpiexec.hydra", "mpich") else { return };
    let mut command = Command::new(mpiexec);
    command.args(["-iface", "lo", "-n", "2", PROGRAM]).args(BENCH.split(' '));
    assert_results(&json(command), &[8, 65536], "GB/s");
}

#[test]
fn a_job_of_the_wrong_shape_is_refused() {
    for (ranks, option, explanation) in [
        ("3", "--touch", "an even number, not 3"),
        ("2", "--pairs=2", "needs 4 ranks"),
        ("2", "--one-process", "needs no launcher"),
    ] {
        let Some(mut command) = under_open_mpi(ranks) else { return };
        command.arg(option);
        assert_refused(command, explanation);
    }
}

#[test]
fn a_missing_or_useless_mpirun_is_explained() {
    for (variable, value, explanation) in [
        ("PATH", "/nonexistent", "openmpi-bin"),
        ("MPIRUN", "/nonexistent", "not a program"),
        ("MPIRUN", "false", "the job failed"),
        ("MPIRUN", "true", "reported 0 of 2 sizes"),
    ] {
        let mut command = bytelane(BENCH);
        command.env_remove("MPIRUN").env(variable, value);
        assert_refused(command, explanation);
    }
}

#[test]
fn a_launcher_that_makes_no_job_is_not_started_again() {
    let folder = tempfile::tempdir().unwrap();
    let launcher = folder.path().join("mpirun");
    let script = "#!/bin/sh\nuntil [ \"$1\" = -n ]; do shift; done\nshift 2\nexec \"$@\"\n";
    fs::write(&launcher, script).unwrap();
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = bytelane(BENCH);
    command.env("MPIRUN", launcher);
    assert_refused(command, "outside any job");
}

#[test]
fn settings_reach_the_ranks() {
    let mut command = bytelane(BENCH);
    command.env("BYTELANE_REPORT", "1");
    let outcome = run(command);
    assert!(outcome.assert_success().stderr.contains("rank 0 -> rank 1"), "{outcome}");
}
