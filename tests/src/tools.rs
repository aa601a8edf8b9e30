//! Finds the programs and folders that the harness works with.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

use rustix::fs::{FlockOperation, flock};

use crate::build::{component_path, workspace_root};

/// Options with which valgrind fails a program that has an error. It runs one thread at a time, so
/// without fair scheduling one that polls would starve the rest.
pub const MEMCHECK: [&str; 4] =
    ["--quiet", "--read-inline-info=no", "--error-exitcode=99", "--fair-sched=yes"];

pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

/// `ompi_info` marks an Open MPI. On Debian the plain name beside it may belong to MPICH.
fn open_mpi_tool(name: &str, overriding_variable: &str) -> OsString {
    let plain = find_program("ompi_info").unwrap_or_default().with_file_name(name);
    let suffixed = plain.with_extension("openmpi");
    env::var_os(overriding_variable)
        .unwrap_or_else(|| if suffixed.exists() { suffixed } else { plain }.into())
}

/// Open MPI's launcher.
pub fn mpirun() -> Command {
    Command::new(open_mpi_tool("mpirun", "MPIRUN"))
}

/// Open MPI's C compiler.
pub fn mpicc() -> Command {
    Command::new(open_mpi_tool("mpicc", "MPICC"))
}

/// Whether the Open MPI under test is 5.0, and not 4.1.
pub fn is_open_mpi_5() -> bool {
    let version = mpirun().arg("--version").output().expect("mpirun should run").stdout;
    String::from_utf8_lossy(&version).contains(") 5.")
}

/// An `ompi_info` command that sees the component built from this source tree.
pub fn ompi_info() -> Command {
    let mut command = Command::new("ompi_info");
    command.envs([component_path()]);
    command
}

/// A `cargo` command, run in the workspace, whose builds of rsmpi use Open MPI.
pub fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(workspace_root()).env("MPICC", mpicc().get_program());
    command
}

/// Where the harness keeps what it builds: a folder in Cargo's target folder.
pub fn work_dir() -> PathBuf {
    let target = env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
    let folder = workspace_root().join(target).join("harness");
    fs::create_dir_all(&folder).expect("the target folder should be writable");
    folder
}

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Locks `name` against other threads and test binaries, until the file is dropped.
pub(crate) fn lock_file(name: &str, kind: FlockOperation) -> File {
    let file = File::create(work_dir().join(format!("{name}.lock")))
        .expect("the target folder should be writable");
    flock(&file, kind).expect("the target folder should support locks");
    file
}
