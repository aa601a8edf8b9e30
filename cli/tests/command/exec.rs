//! `bytelane exec`, under real launchers.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use bytelane_tests::{find_or_skip, mpirun};

use crate::machine::{AMD, Device, EFA, INTEL, NVIDIA};
use crate::run::{PROGRAM, assert_refused, bytelane, describe_two_cpus, run, sorted_lines};

/// For a shell: its binding.
pub const PRINT_CPUS: &str = "$(grep Cpus_allowed_list /proc/self/status | cut -f2)";

/// `launcher` starts two ranks, whose numbers are in the variable `rank`.
fn assert_placed(launcher: &str, package: &str, rank: &str, gpu: Device, visible: &str) {
    let mut words = launcher.split(' ');
    let Some(program) = find_or_skip(words.next().unwrap(), package) else { return };
    let Some(file) = describe_two_cpus(&[gpu, EFA, EFA]) else { return };
    let mut command = Command::new(program);
    command.args(words).args(["-n", "2", PROGRAM, "exec", "--topology"]).arg(file.path());
    command.args(["sh", "-c", &format!("echo ${rank} {PRINT_CPUS} ${visible} $BYTELANE_NICS")]);
    let expected = ["0 0 0 0001:04:00.0,0001:05:00.0", "1 1 1 0002:04:00.0,0002:05:00.0"];
    assert_eq!(sorted_lines(&run(command)), expected);
}

#[test]
fn open_mpis_ranks_are_placed_however_it_bound_them() {
    for binding in ["none", "core:overload-allowed"] {
        let options = "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --bind-to";
        let mpirun = format!("mpirun.openmpi {options} {binding}");
        assert_placed(&mpirun, "openmpi-bin", "PMIX_RANK", NVIDIA, "CUDA_VISIBLE_DEVICES");
    }
}

#[test]
fn hydras_ranks_are_placed() {
    assert_placed("mpiexec.hydra -iface lo", "mpich", "PMI_RANK", AMD, "ROCR_VISIBLE_DEVICES");
}

#[test]
fn intels_gpus_are_given_out() {
    assert_placed("mpiexec.hydra -iface lo", "mpich", "PMI_RANK", INTEL, "ZE_AFFINITY_MASK");
}

#[test]
#[ignore = "needs scripts/with-slurm"]
fn slurms_ranks_are_placed() {
    assert_placed("srun --mpi=none", "slurm-wlm", "SLURM_PROCID", NVIDIA, "CUDA_VISIBLE_DEVICES");
}

#[test]
fn the_users_own_variables_stand() {
    let Some(file) = describe_two_cpus(&[NVIDIA, EFA]) else { return };
    let mut command = bytelane("exec --threads 1 --topology");
    let print = format!("echo {PRINT_CPUS} $CUDA_VISIBLE_DEVICES $BYTELANE_NICS $OMP_NUM_THREADS");
    command.arg(file.path()).args(["sh", "-c", &print]);
    command
        .env("CUDA_VISIBLE_DEVICES", "1")
        .env("BYTELANE_NICS", "any")
        .env_remove("OMP_NUM_THREADS");
    assert_eq!(sorted_lines(&run(command)), ["1 1 any 1"]);
}

/// As `srun --gpus-per-task` does.
#[test]
fn gpus_that_the_launcher_has_dealt_decide_the_binding() {
    let Some(file) = describe_two_cpus(&[NVIDIA]) else { return };
    for (gpu, expected) in [("1 - PMIX_RANK", ["0 1 1", "1 0 0"]), ("1", ["0 1 1", "1 1 0"])] {
        let mut command = mpirun();
        command.args(
            "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 2 sh -c".split(' '),
        );
        command.arg(format!("CUDA_VISIBLE_DEVICES=$(({gpu})) exec \"$0\" \"$@\""));
        command.args([PROGRAM, "exec", "--topology"]).arg(file.path());
        command.args(["sh", "-c", &format!("echo $PMIX_RANK $CUDA_VISIBLE_DEVICES {PRINT_CPUS}")]);
        assert_eq!(sorted_lines(&run(command)), expected);
    }
}

#[test]
fn it_becomes_the_program() {
    let ending = |script| {
        let mut command = bytelane("exec sh -c");
        command.arg(script);
        run(command).status.unwrap()
    };
    assert_eq!(ending("exit 7").code(), Some(7));
    // Rust programs ignore this signal, and must not hand that on.
    assert_eq!(ending("kill -PIPE $$").signal(), Some(13));
    let mut command = bytelane("exec printf %s|");
    command.args(["--help", "a b", "", "$HOME;"]);
    assert_eq!(sorted_lines(&run(command)), ["--help|a b||$HOME;|"]);
}

#[test]
fn a_program_that_cannot_run_ends_as_under_a_shell() {
    for (program, code) in [("/nonexistent", 127), ("/dev/null", 126)] {
        let outcome = run(bytelane(&format!("exec {program}")));
        assert_eq!(outcome.status.unwrap().code(), Some(code));
        assert!(outcome.stderr.contains(&format!("cannot run \"{program}\"")), "{outcome}");
    }
}

#[test]
fn a_rank_is_not_placed_by_guessing() {
    let mut command = bytelane("exec true");
    command.envs([("PMI_FD", "9"), ("PMI_RANK", "1"), ("PMI_SIZE", "2")]);
    assert_refused(command, "set LOCAL_RANK");
    assert_refused(bytelane("exec --no-placement --threads 2 true"), "cannot be used with");
}
