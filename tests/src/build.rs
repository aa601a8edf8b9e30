//! Builds the component and the C programs from the current source, once per process.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use antidote::Mutex;
use rustix::fs::FlockOperation;

use crate::process::{Outcome, run_with_time_limit};
use crate::tools::{lock_file, mpicc, work_dir};

const TIME_LIMIT: Duration = Duration::from_secs(600);

/// The root of the source tree.
pub fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this package lies inside the workspace")
}

/// Compiles `tests/programs/NAME.c`, and returns the executable.
pub fn c_program(name: &str) -> PathBuf {
    compile_c(&workspace_root().join(format!("tests/programs/{name}.c")))
}

/// Compiles an MPI program with warnings as errors, and returns the executable.
pub fn compile_c(source: &Path) -> PathBuf {
    compile_with(source, &[])
}

/// Compiles `tests/programs/NAME.c` to a library for `LD_PRELOAD`.
pub fn c_library(name: &str) -> PathBuf {
    let source = workspace_root().join(format!("tests/programs/{name}.c"));
    compile_with(&source, &["-shared", "-fPIC", "-Wl,--as-needed"])
}

fn compile_with(source: &Path, options: &[&str]) -> PathBuf {
    static COMPILED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

    let executable = work_dir().join(source.file_stem().expect("a source file has a name"));
    let mut compiled = COMPILED.lock();
    if !compiled.contains(source) {
        // Another process may be running the old executable, so it is replaced in one step.
        let _lock = lock_file("compile", FlockOperation::LockExclusive);
        let unfinished = executable.with_extension("new");
        let mut compiler = mpicc();
        compiler
            .args(["-std=gnu11", "-O3", "-g", "-pthread"])
            .args(["-Wall", "-Wextra", "-Werror"])
            .args(options)
            .arg(source)
            .arg("-o")
            .arg(&unfinished);
        run_with_time_limit(compiler, TIME_LIMIT).assert_success();
        fs::rename(unfinished, &executable).expect("the compiler's output should exist");
        compiled.insert(source.to_owned());
    }
    executable
}

fn prefix() -> PathBuf {
    work_dir().join("prefix")
}

static INSTALLATION: LazyLock<Outcome> = LazyLock::new(|| {
    let mut install = Command::new(workspace_root().join("scripts/install"));
    install.arg(prefix());
    run_with_time_limit(install, TIME_LIMIT)
});

/// A freshly installed `bytelane` command, or the output of the failed installation.
pub fn installed_command() -> Result<PathBuf, String> {
    if INSTALLATION.succeeded() {
        Ok(prefix().join("bin/bytelane"))
    } else {
        Err(INSTALLATION.to_string())
    }
}

/// The variable, and its value, that add a freshly installed component to Open MPI's own.
pub(crate) fn component_path() -> (&'static str, &'static str) {
    // Taking them from the script's advice also proves that the advice works.
    INSTALLATION
        .assert_success()
        .stdout
        .lines()
        .filter_map(|line| line.trim().strip_prefix("export ")?.split_once('='))
        .find(|(variable, _)| variable.ends_with("mca_base_component_path"))
        .map(|(variable, path)| (variable, path.trim_matches('\'')))
        .expect("scripts/install should print the component path")
}
