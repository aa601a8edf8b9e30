//! `bytelane doctor`, with each fault really there.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use bytelane_tests::{TwoHosts, c_program, find_or_skip, installed_command};
use serde_json::Value;
use tempfile::TempDir;

use crate::machine::{INFINIBAND, Machine};
use crate::run::{PROGRAM, assert_refused, describe, run};

/// Lets UCX win without RDMA hardware.
const EAGER_UCX: &str = "opal_common_ucx_tls = any\nopal_common_ucx_devices = any\n";

/// A user with an empty home.
struct User {
    home: TempDir,
    program: PathBuf,
}

impl User {
    fn new() -> Self {
        Self { home: TempDir::new().unwrap(), program: installed_command().unwrap() }
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// `before` is a shell's text, up to the command's name.
    fn doctor(&self, before: &str) -> Report {
        self.report(self.shell(before, ""))
    }

    fn shell(&self, before: &str, options: &str) -> Command {
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("{before} \"$0\" doctor --json {options}")]).arg(&self.program);
        shell
    }

    fn report(&self, mut shell: Command) -> Report {
        shell.env("HOME", self.home.path());
        let outcome = run(shell);
        let report: Value =
            serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome}"));
        let is_well =
            report["checks"].as_array().unwrap().iter().all(|it| it["status"] != "failed");
        assert_eq!(report["ok"], is_well, "{outcome}");
        assert_eq!(outcome.status.unwrap().code(), Some(i32::from(!is_well)), "{outcome}");
        Report(report)
    }
}

struct Report(Value);

impl Report {
    /// Each of `texts` must be in the check's details or remedy.
    #[track_caller]
    fn has(&self, name: &str, status: &str, texts: &[&str]) -> &Self {
        let checks = self.0["checks"].as_array().unwrap();
        let check = checks.iter().find(|check| check["name"] == name).expect(name);
        let text = format!("{} {}", check["details"], check["remedy"]);
        let has_texts = texts.iter().all(|it| text.contains(it));
        assert!(check["status"] == status && has_texts, "{name}: {:#}", self.0);
        assert_eq!(check["remedy"].is_string(), ["warning", "failed"].contains(&status));
        self
    }
}

#[test]
fn a_sound_installation_passes_without_a_compiler() {
    let user = User::new();
    let folder = user.program.ancestors().nth(2).unwrap().join("lib/openmpi");
    // Open MPI wants to see an ssh, and the allocation must not tempt it.
    let setting = "MPIRUN=$(command -v ${MPIRUN:-mpirun.openmpi}) OMPI_MCA_plm_rsh_agent=/bin/false \
                   SLURM_JOBID=1 SLURM_NODELIST=absent.invalid PATH=/absent";
    user.doctor(setting)
        .has("launcher", "ok", &["Open MPI"])
        .has("network", "ok", &["tried on loopback"])
        .has("transfer", "ok", &["intact", "shm"])
        .has("single copy", "ok", &["Yama"])
        .has("component", "ok", &[folder.to_str().unwrap(), "single copy"])
        .has("bytelane run", "ok", &[])
        .has("plain mpirun", "ok", &["does not load"]);
}

#[test]
fn excluded_interfaces_are_no_fault() {
    let user = User::new();
    user.write(".openmpi/mca-params.conf", "oob_tcp_if_exclude = a0\nbtl_tcp_if_exclude = a0\n");
    user.doctor("").has("transfer", "ok", &[]).has("plain mpirun", "ok", &[]);
}

#[test]
fn a_missing_or_foreign_launcher_is_named() {
    let user = User::new();
    user.doctor("MPIRUN= PATH=/absent")
        .has("launcher", "failed", &["openmpi-bin"])
        .has("shared memory", "ok", &[])
        .has("transfer", "skipped", &[]);
    if find_or_skip("mpiexec.hydra", "mpich").is_some() {
        user.doctor("MPIRUN=mpiexec.hydra").has("launcher", "failed", &["is not Open MPI's"]);
    }
}

#[test]
fn a_missing_or_wrong_component_is_named() {
    let user = User { program: PROGRAM.into(), ..User::new() };
    user.doctor("")
        .has("transfer", "ok", &[])
        .has("component", "failed", &["there is no", "scripts/install"])
        .has("bytelane run", "skipped", &[]);

    user.write(".openmpi/components/mca_btl_bytelane.so", &"not a library\n".repeat(9));
    user.doctor("").has("component", "failed", &["invalid ELF header", "scripts/install"]);
}

#[test]
fn the_users_own_pml_or_btl_is_found_to_bypass_bytelane() {
    let user = User::new();
    user.doctor("OMPI_MCA_btl=self,tcp").has("component", "ok", &[]).has(
        "bytelane run",
        "failed",
        &["another BTL", "unset OMPI_MCA_btl=self,tcp"],
    );

    let fallback = "OMPI_MCA_btl=self,bytelane,tcp";
    user.doctor(fallback).has("bytelane run", "warning", &["under ob1", "names tcp", fallback]);

    user.write(".openmpi/mca-params.conf", &format!("{EAGER_UCX}pml = ucx\n"));
    user.doctor("").has("bytelane run", "failed", &["the PML ucx", "mca-params.conf"]);
}

#[test]
fn a_site_that_chooses_ucx_bypasses_bytelane_under_plain_mpirun() {
    let user = User::new();
    let component = user.program.ancestors().nth(2).unwrap().join("lib/openmpi");
    let path = format!("mca_base_component_path = {}:SYSTEM_DEFAULT\n", component.display());
    user.write(".openmpi/mca-params.conf", &path);
    user.doctor("").has("plain mpirun", "ok", &["uses bytelane"]);

    let site = format!("{EAGER_UCX}mtl = ^ofi\nbtl = ^ofi,openib,uct\n");
    user.write("openmpi-mca-params.conf", &site);
    user.doctor("OPAL_SYSCONFDIR=~").has("plain mpirun", "ok", &["uses bytelane"]);

    user.write("openmpi-mca-params.conf", &format!("{site}pml = ucx\n"));
    user.doctor("OPAL_SYSCONFDIR=~").has("bytelane run", "ok", &[]).has(
        "plain mpirun",
        "warning",
        &["the PML ucx", "--mca pml bytelane"],
    );
}

#[test]
fn denied_cma_is_a_warning_with_its_cause() {
    let wrapper = format!("'{}'", c_program("without_cma").display());
    User::new().doctor(&wrapper).has("transfer", "ok", &[]).has(
        "single copy",
        "warning",
        &["Operation not permitted", "seccomp"],
    );
}

#[test]
fn low_limits_are_named() {
    let user = User::new();
    user.doctor("ulimit -n 60 -l 64 -f 4000000; MPIRUN=absent")
        .has("open files", "warning", &["60;", "ulimit -n"])
        .has("locked memory", "warning", &["64.00 KiB", "ulimit -l"])
        .has("shared memory", "warning", &["ulimit -f"]);
    user.doctor("ulimit -f 1000; MPIRUN=absent").has("shared memory", "failed", &["ulimit -f"]);

    let node = describe(&Machine::regular(1, 2, &[&[INFINIBAND]]));
    user.doctor(&format!(
        "ulimit -l 4096; MPIRUN=absent HWLOC_XMLFILE='{}'",
        node.path().display()
    ))
    .has("locked memory", "warning", &["RDMA NIC", "ulimit -l"]);
}

#[test]
fn a_missing_provider_fails_and_leaves_the_node_working() {
    User::new()
        .doctor("FI_PROVIDER=absent")
        .has("network", "failed", &["FI_PROVIDER=absent", "fi_info"])
        .has("bytelane run", "ok", &[]);
}

#[test]
fn the_text_gives_the_cause_and_the_remedy_of_a_bad_setting() {
    let mut command = Command::new(PROGRAM);
    command.arg("doctor").env("BYTELANE_SPIN", "fast");
    let outcome = run(command);
    let lines = Vec::from_iter(outcome.stdout.lines());
    assert!(lines[0].starts_with("FAILED   settings") && lines[0].contains("fast"), "{outcome}");
    assert!(lines[1].trim().starts_with("Remedy: "), "{outcome}");
    assert!(outcome.stderr.contains("these checks failed: settings\n"), "{outcome}");
}

#[test]
fn the_routes_between_hosts_are_tried() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let user = User::new();
    let between = |before: &str| {
        user.report(hosts.with_second_link().around(&user.shell(before, "--hosts 'hosta, hostb'")))
    };
    between("").has("route", "ok", &["hosta to hostb, hostb to hosta: ", "on eth1 + eth2"]);
    let cut = "ip neighbour add 10.2.0.2 lladdr 02:00:00:00:00:01 dev eth2; \
               on hostb ip neighbour add 10.2.0.1 lladdr 02:00:00:00:00:01 dev eth2;";
    between(cut).has("route", "warning", &["on eth1,", "after trying eth2"]);
    between(&format!("{cut} BYTELANE_INTERFACES=eth2")).has(
        "route",
        "failed",
        &["10.2.0.", "no answer"],
    );
    let absent = hosts.around(&user.shell("", "--hosts hosta,hostc"));
    user.report(absent).has("route", "failed", &["mpirun --host hosta,hostc hostname"]);
}

#[test]
fn under_a_launcher_it_refuses() {
    let mut command = Command::new(PROGRAM);
    command.args(["run", "--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo", "-n", "1"]);
    command.args([PROGRAM, "doctor"]);
    assert_refused(command, "not under a launcher");
}
