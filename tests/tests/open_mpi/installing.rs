//! `scripts/install`: its refusals, its uninstall, and the headers that it takes from a source tree.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use bytelane_tests::{Outcome, installed_command, mpicc, run_with_time_limit, workspace_root};

const TIME_LIMIT: Duration = Duration::from_secs(120);

fn install(options: &[&str], prefix: &Path) -> Outcome {
    let mut command = Command::new(workspace_root().join("scripts/install"));
    command.args(options).arg(prefix);
    run_with_time_limit(command, TIME_LIMIT)
}

fn files_in(folder: &Path) -> String {
    let mut find = Command::new("find");
    find.arg(folder).args(["!", "-type", "d", "-printf", "%P\n"]);
    run_with_time_limit(find, TIME_LIMIT).assert_success().stdout.clone()
}

#[test]
fn uninstalling_removes_what_was_installed_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let (prefix, command) = (folder.path().join("my prefix"), installed_command().unwrap());
    let mut copy = Command::new("cp");
    copy.arg("--archive").arg(command.ancestors().nth(2).unwrap()).arg(&prefix);
    run_with_time_limit(copy, TIME_LIMIT).assert_success();
    fs::write(prefix.join("bin/other"), "").unwrap();
    install(&["--uninstall"], &prefix).assert_success();
    assert_eq!(files_in(&prefix), "bin/other\n");

    symlink("another-plugin.so", prefix.join("lib/libnccl-net.so")).unwrap();
    install(&["--uninstall"], &prefix).assert_success();
    assert!(prefix.join("lib/libnccl-net.so").is_symlink());
}

#[test]
fn a_source_of_another_version_is_refused_with_the_one_to_get() {
    let folder = tempfile::tempdir().unwrap();
    let (source, prefix) = (folder.path().join("the source"), folder.path().join("prefix"));
    fs::create_dir_all(source.join("opal/mca/btl")).unwrap();
    let refusal = || install(&["--open-mpi-source", source.to_str().unwrap()], &prefix);
    let empty = refusal();
    fs::write(source.join("opal/mca/btl/btl.h"), "").unwrap();
    fs::write(source.join("VERSION"), "major=4\nminor=0\nrelease=7\n").unwrap();
    for (outcome, cause) in [(empty, "not Open MPI's source"), (refusal(), "is Open MPI 4.0.7")] {
        let explains = outcome.stderr.contains(cause) && outcome.stderr.contains("get openmpi-");
        assert!(explains && !outcome.succeeded(), "{outcome}");
    }
    assert_eq!(files_in(&prefix), "");
}

/// A source tree has the installed headers, but for the configuration.
#[test]
fn the_stand_in_configuration_gives_the_layouts_of_the_real_one() {
    let (folder, plugin) = (tempfile::tempdir().unwrap(), workspace_root().join("plugins/openmpi"));
    let layouts = |options: &[&str]| {
        let (mut compiler, program) = (mpicc(), folder.path().join("layouts"));
        compiler.current_dir(&plugin).args(options).args([
            "-Wno-implicit",
            "-I.",
            "-idirafter",
            "stand-ins",
        ]);
        let pmix = Command::new("pkg-config").args(["--cflags", "pmix"]).output().unwrap().stdout;
        compiler.args(String::from_utf8(pmix).unwrap().split_whitespace());
        compiler
            .arg(workspace_root().join("tests/tests/open_mpi/layouts.c"))
            .arg("-o")
            .arg(&program);
        run_with_time_limit(compiler, TIME_LIMIT).assert_success();
        run_with_time_limit(Command::new(program), TIME_LIMIT).assert_success().stdout.clone()
    };
    let real = layouts(&[]);
    assert!(real.contains("btl_register_error"), "{real}");
    assert_eq!(layouts(&["-DOPAL_ENABLE_DEBUG=0", "-include", "stand-ins/opal_config.h"]), real);
}
