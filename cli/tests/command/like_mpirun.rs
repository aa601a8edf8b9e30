//! `bytelane run` does what `mpirun` does with the same line, or refuses before it launches.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use bytelane_tests::{TwoHosts, c_program, installed_command, is_open_mpi_5, skip};
use tempfile::TempDir;

use crate::exec::PRINT_CPUS;
use crate::run::{assert_refused, run, sorted_lines};
use crate::run_job::{ENVIRONMENT, bytelane_run, used_bytelane};

/// A home and a working folder, with a script `bin/app`.
struct Home(TempDir);

impl Home {
    fn new(script: &str) -> Self {
        let home = Self(TempDir::new().unwrap());
        home.write("bin/app", &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(home.0.path().join("bin/app"), PermissionsExt::from_mode(0o755))
            .unwrap();
        home
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// `line` is for a shell, in which `$RUN` starts jobs. Returns the output under `bytelane run`.
    #[track_caller]
    fn assert_alike(&self, line: &str) -> String {
        let ours = format!("{} run", installed_command().unwrap().display());
        let [ours, theirs] = [&ours, "mpirun.openmpi"].map(|launcher| {
            let mut shell = Command::new("sh");
            shell.args(["-c", line]).envs(ENVIRONMENT).env("RUN", launcher).env_remove("MPIRUN");
            shell.env("HOME", self.0.path()).current_dir(&self.0);
            let outcome = run(shell);
            let mut lines = Vec::from_iter(outcome.stdout.lines());
            lines.sort();
            ((outcome.status.unwrap().code(), lines.join("|")), outcome.to_string())
        });
        assert_eq!(ours.0, theirs.0, "{line}\n{}\n{}", ours.1, theirs.1);
        ours.0.1
    }
}

#[test]
fn the_program_is_found_where_mpirun_finds_it() {
    let home = Home::new("echo ran $OMPI_COMMAND $OMPI_ARGV $PATH");
    home.write("apps", "-n 1 bin/app one\n");
    fs::copy(home.0.path().join("bin/app"), home.0.path().join("own")).unwrap();
    for line in [
        "-n 2 --path $PWD/bin app a b",
        "-n 1 --wdir bin ./app",
        "-n 1 --preload-binary ./own",
        "--app apps",
    ] {
        let output = home.assert_alike(&format!("$RUN --oversubscribe {line}"));
        assert!(output.starts_with("ran") || is_open_mpi_5(), "{line}: {output}");
    }
}

#[test]
fn each_ending_has_mpiruns_status() {
    let home = Home::new("cat; exit 3");
    home.write("text", "");
    for line in [
        "$RUN -n 1 absent",
        "$RUN -n 1 ./text",
        "echo in | $RUN -n 1 bin/app",
        "$RUN -n 1 --timeout 1 sleep 9",
        "$RUN --version >/dev/null",
    ] {
        home.assert_alike(line);
    }
}

#[test]
fn a_list_of_variables_stands_wherever_it_is() {
    let home = Home::new("echo $COLOUR $BYTELANE_SPIN");
    let assert_green = |line: &str| {
        assert_eq!(
            home.assert_alike(&format!("BYTELANE_SPIN=50us {line} -n 1 bin/app")),
            "green 50us"
        )
    };
    home.write("tune", "-x COLOUR=green\n");
    assert_green("$RUN --tune tune");
    assert_green("$RUN --mca mca_base_env_list COLOUR=green");
    assert_green("OMPI_MCA_mca_base_env_list=COLOUR=green $RUN");
    assert_eq!(
        home.assert_alike("BYTELANE_SPIN=bad $RUN -x BYTELANE_SPIN=1ms -n 1 bin/app"),
        "1ms"
    );
    if is_open_mpi_5() {
        return skip("Open MPI 5 takes no such list from a file");
    }
    home.write("openmpi-mca-params.conf", "mca_base_env_list = COLOUR=green\n");
    assert_green("OPAL_SYSCONFDIR=$PWD $RUN");
    home.write(
        ".openmpi/mca-params.conf",
        "mca_base_env_list_delimiter = ,\nmca_base_env_list = A=b,COLOUR=green\n",
    );
    assert_green("$RUN");
}

#[test]
fn settings_reach_another_host_beside_such_a_list() {
    let Some(hosts) = TwoHosts::or_skip() else { return };
    let home = Home::new("exec env -i PATH=$PATH HOME=$HOME on \"$@\"");
    let mut command = bytelane_run("-n 2 --mca mca_base_env_list COLOUR=green --mca plm_rsh_agent");
    command.arg(home.0.path().join("bin/app")).args([
        "sh",
        "-c",
        "echo $(hostname) $COLOUR $BYTELANE_SPIN",
    ]);
    let mut command = hosts.around(&command);
    command.env("BYTELANE_SPIN", "50us");
    assert_eq!(sorted_lines(&run(command)), ["hosta green 50us", "hostb green 50us"]);
}

/// bytelane would give the one rank every CPU.
#[test]
fn a_binding_or_a_mapping_stands_wherever_it_is() {
    let home = Home::new(&format!("echo {PRINT_CPUS}"));
    home.assert_alike("$RUN -n 1 --map-by core bin/app");
    let (file, name) = match is_open_mpi_5() {
        true => (".prte/mca-params.conf", "hwloc_default_binding_policy"),
        false => (".openmpi/mca-params.conf", "hwloc_base_binding_policy"),
    };
    home.write(file, &format!("{name} = hwthread\n"));
    assert!(home.assert_alike("$RUN -n 1 bin/app").parse::<u32>().is_ok());
}

#[test]
fn a_job_that_mpirun_must_see_still_runs_on_bytelane() {
    let home = Home::new("");
    home.write("apps", &format!("-n 2 {}\n", c_program("pair").display()));
    let mut command = bytelane_run("--app apps");
    command.current_dir(&home.0);
    assert!(used_bytelane(&run(command)));
    assert_refused(bytelane_run("-n 1 -s --threads 1 true"), "\"--threads\" needs");
    let outcome = run(bytelane_run("-n 1 --report-bindings true"));
    assert!(outcome.assert_success().stderr.contains("local rank 0 of 1: CPUs"), "{outcome}");
}

#[test]
fn a_bad_setting_is_refused_once_and_before_the_launch() {
    for (options, variable) in
        [("", "1G"), ("-x BYTELANE_EAGER_LIMIT=1G", ""), ("--mca btl_bytelane_eager_limit 1G", "")]
    {
        let mut command = bytelane_run(&format!("-n 2 {options} echo launched"));
        command.env("BYTELANE_EAGER_LIMIT", variable);
        let outcome = run(command);
        assert!(!outcome.succeeded() && outcome.stdout.is_empty(), "{outcome}");
        assert_eq!(outcome.stderr.matches("cannot be \"1G\"; it takes").count(), 1, "{outcome}");
    }
}

#[test]
fn a_program_that_is_linked_to_another_mpi_is_refused() {
    let home = Home::new("");
    home.write("main.c", "int main(void) { return 0; }\n");
    let mut compiler = Command::new("cc");
    compiler
        .args(["main.c", "-o", "other", "-Wl,--no-as-needed", "-l:libmpich.so.12"])
        .current_dir(&home.0);
    if !run(compiler).succeeded() {
        return skip("MPICH's library is missing; install mpich");
    }
    let command = |line| {
        let mut command = bytelane_run(line);
        command.current_dir(&home.0);
        command
    };
    assert_refused(command("-n 2 ./other"), "linked to another MPI (libmpich.so.12)");
    assert_refused(command("-n 2 env A=b taskset 1 other"), "linked to another MPI");
    run(command("-n 1 ./other")).assert_success();
    run(command("-n 2 ls ./other")).assert_success();
}
