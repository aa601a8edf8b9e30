//! `bytelane run`, as it is installed.

use std::fs;
use std::process::Command;

use bytelane_tests::{Outcome, c_program, installed_command, is_open_mpi_5, skip};

use crate::exec::PRINT_CPUS;
use crate::machine::NVIDIA;
use crate::run::{assert_refused, describe_two_cpus, run, sorted_lines};

/// Keeps every transport that Open MPI might choose on this machine.
pub const ENVIRONMENT: [(&str, &str); 6] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("UCX_TLS", "self,sm"),
    ("BYTELANE_REPORT", "1"),
];

pub fn bytelane_run(options: &str) -> Command {
    let mut command = Command::new(installed_command().unwrap());
    command.args(["run", "--oversubscribe"]).args(options.split_whitespace()).envs(ENVIRONMENT);
    command
}

fn with_script(mut command: Command, script: &str) -> Outcome {
    command.args(["sh", "-c", script]);
    run(command)
}

pub fn used_bytelane(outcome: &Outcome) -> bool {
    outcome.assert_success().routes().iter().any(|route| route.transport == "shm")
}

#[test]
fn each_program_of_a_job_is_placed() {
    if is_open_mpi_5() {
        return skip("Debian 13's mpirun crashes on a job of several programs");
    }
    let Some(file) = describe_two_cpus(&[NVIDIA]) else { return };
    let print = format!("echo $0 $WORD {PRINT_CPUS} $CUDA_VISIBLE_DEVICES");
    let mut command = bytelane_run("-n 1 -x WORD=a --topology");
    command.arg(file.path()).args(["sh", "-c", &print, "first", ":", "-n", "1", "-x", "WORD=b"]);
    command.args(["sh", "-c", &print, "second"]);
    assert_eq!(sorted_lines(&run(command)), ["first a 0 0", "second b 1 1"]);
}

/// The file that the first discovery leaves is swapped for another node's, and then for nonsense.
#[test]
fn a_job_discovers_the_topology_once() {
    let Some(file) = describe_two_cpus(&[NVIDIA]) else { return };
    let mut command = bytelane_run("-n 1 --no-placement");
    command.env("PLACE", installed_command().unwrap()).env("OTHER", file.path());
    let script = r#"plan() { "$PLACE" place --ranks 1 --json | cksum; }
        own=$(plan) shared=$(echo "$PMIX_SERVER_TMPDIR"/bytelane-topology-*)
        cp "$OTHER" "$shared" && [ "$(plan)" != "$own" ] && echo shared
        echo '<topo' >"$shared" && [ "$(plan)" = "$own" ] && echo discovered"#;
    assert_eq!(sorted_lines(&with_script(command, script)), ["discovered", "shared"]);
}

#[test]
fn ranks_may_outnumber_the_cpus_only_when_asked() {
    let outcome = with_script(bytelane_run("-n 3 --cpus 0"), &format!("echo {PRINT_CPUS}"));
    assert_eq!(sorted_lines(&outcome), ["0"; 3]);
    let mut command = Command::new(installed_command().unwrap());
    command.args(["run", "--host", "localhost:1", "-n", "2", "true"]).envs(ENVIRONMENT);
    assert_refused(command, "not enough slots");
}

#[test]
fn the_users_binding_stands() {
    let outcome = with_script(bytelane_run("-n 2 --bind-to none"), &format!("echo {PRINT_CPUS}"));
    let all = bytelane_hwloc::binding().unwrap().to_string();
    assert_eq!(sorted_lines(&outcome), [&all; 2]);
    assert_refused(bytelane_run("-n 2 --bind-to core --smt 1 true"), "\"--smt\" needs bytelane");
}

#[test]
fn a_mistake_is_told_once() {
    assert_refused(bytelane_run("-n 2"), "no program to run");
    assert_refused(bytelane_run("-n"), "-n lacks its value");
    let outcome = run(bytelane_run("-n 2 --threads many true"));
    assert_eq!(outcome.stderr.matches("invalid value 'many'").count(), 1, "{outcome}");
}

#[test]
fn the_exit_status_passes_through() {
    for (script, code) in [("exit 7", 7), ("kill -KILL $$", 137)] {
        let outcome = with_script(bytelane_run("-n 1"), script);
        assert_eq!(outcome.status.unwrap().code(), Some(code), "{outcome}");
    }
}

#[test]
fn signals_reach_the_ranks() {
    for signal in ["USR1", "TERM"] {
        let folder = tempfile::tempdir().unwrap();
        let rank = format!(
            "trap 'touch caught$PMIX_RANK; exit' {signal}; touch ready$PMIX_RANK; \
             while :; do sleep 0.05; done"
        );
        let user = format!(
            "\"$@\" & until [ -e ready0 -a -e ready1 ]; do sleep 0.05; done; kill -{signal} $!; wait"
        );
        let (job, mut shell) = (bytelane_run("-n 2"), Command::new("sh"));
        shell.args(["-c", &user, "sh"]).arg(job.get_program()).args(job.get_args());
        shell.envs(ENVIRONMENT).current_dir(&folder);
        let outcome = with_script(shell, &rank);
        let caught = ["caught0", "caught1"].map(|name| folder.path().join(name).exists());
        // mpirun kills the rest as soon as one rank has ended.
        assert!(caught[0] && caught[1] || signal == "TERM" && caught.contains(&true), "{outcome}");
    }
}

/// Debian's site file turns UCX off, and Open MPI otherwise wants RDMA hardware for it.
#[test]
fn bytelane_is_selected_where_ucx_would_win() {
    let site = tempfile::tempdir().unwrap();
    let settings = "opal_common_ucx_tls = any\nopal_common_ucx_devices = any\nmtl = ^ofi,psm,psm2\n\
                    btl = ^ofi,openib,uct\npml_base_verbose = 10\nosc_base_verbose = 10\n";
    fs::write(site.path().join("openmpi-mca-params.conf"), settings).unwrap();
    let job = |mut command: Command| {
        command.env("OPAL_SYSCONFDIR", site.path()).envs(ENVIRONMENT);
        command.arg(c_program("window_counters")).args(["create", "world"]);
        run(command)
    };
    let chose =
        |outcome: &Outcome, pml| outcome.stderr.contains(&format!("component {pml} selected"));
    let mpirun = || {
        let mut command = Command::new("mpirun.openmpi");
        command.args(["--oversubscribe", "-n", "2"]);
        command
    };
    let mut plain = mpirun();
    plain.env("OPAL_SYSCONFDIR", site.path()).envs(ENVIRONMENT).arg(c_program("pair"));
    let plain = run(plain);
    assert!(chose(&plain, "ucx"), "UCX is not enabled in {plain}");

    let mut through_exec = mpirun();
    through_exec.arg(installed_command().unwrap()).arg("exec");
    for outcome in [job(bytelane_run("-n 2")), job(through_exec)] {
        assert!(used_bytelane(&outcome) && chose(&outcome, "bytelane"), "{outcome}");
        let loaded = |name| outcome.stderr.contains(&format!("found loaded component {name}"));
        assert!(loaded("rdma") && !loaded("ucx"), "{outcome}");
    }

    let mut users_choice = bytelane_run("-n 2 --mca pml ucx");
    users_choice.env("OPAL_SYSCONFDIR", site.path()).arg(c_program("pair"));
    let outcome = run(users_choice);
    assert!(!used_bytelane(&outcome) && chose(&outcome, "ucx"), "{outcome}");
}

#[test]
fn the_users_btl_stands() {
    let mut command = bytelane_run("-n 2 --mca btl self,vader");
    command.arg(c_program("pair"));
    assert!(!used_bytelane(&run(command)));
}

/// Open MPI obeys a file's last line, a `--tune` file before the usual one, and a variable before both.
#[test]
fn open_mpi_reads_the_users_files_and_the_sites_comes_last() {
    let home = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(home.path().join(name), text).unwrap();
    fs::create_dir(home.path().join(".openmpi")).unwrap();
    write("openmpi-mca-params.conf", "pml = ob1\nbtl = self,vader\n");
    write("tune", "--mca btl self,bytelane\n");
    let pml_and_use = |options| {
        let mut command = bytelane_run(options);
        command.env("HOME", home.path()).env("OPAL_SYSCONFDIR", home.path());
        command.current_dir(&home).arg(c_program("pair"));
        let outcome = run(command);
        (outcome.stderr.contains("the PML of rank 0 serves"), used_bytelane(&outcome))
    };
    assert_eq!(pml_and_use("-n 2"), (true, true));
    write(".openmpi/mca-params.conf", "btl = ^openib\r\nbtl = self,tcp\n");
    assert_eq!(pml_and_use("-n 2"), (false, false));
    assert_eq!(pml_and_use("-n 2 --tune tune"), (true, true));
    assert_eq!(pml_and_use("-n 2 --mca btl self,bytelane,tcp"), (false, true));
    write(".openmpi/mca-params.conf", "btl = self,tcp\nbtl = ^openib,ofi,uct\n");
    assert_eq!(pml_and_use("-n 2"), (true, true));
}

#[test]
fn spawned_children_run_the_pml_too() {
    let mut command = bytelane_run("-n 2");
    command.env("EVENT_NOEPOLL", "1").arg(c_program("spawn"));
    let outcome = run(command);
    assert!(outcome.assert_success().stderr.matches(" serves").count() > 2, "{outcome}");
}
