//! Refuses a program that is linked to another MPI, whose ranks would each run as a job of one.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail};

use super::line::{Application, lists};

/// How the libraries of MPICH and its relatives begin: Intel's, MVAPICH and Cray's.
const OTHERS: [&str; 5] = ["libmpich", "libmpi.so.12", "libmpi_cray", "libmpi_gnu", "libmpi_intel"];

/// These run one of their arguments.
const WRAPPERS: &str = "env time timeout nice nohup stdbuf taskset numactl hwloc-bind valgrind gdb \
    strace ltrace perf nsys ncu rocprof";

/// `find` gives the file that a word would run.
pub fn check(application: &Application, find: impl Fn(&OsStr) -> Option<PathBuf>) -> Result<()> {
    for word in &application.command {
        let Some(program) = find(word) else { continue };
        if let Some(library) = other_mpi(&program) {
            bail!(
                "{word:?} is linked to another MPI ({library}), so each of its ranks would run alone; \
                 build it with Open MPI's mpicc, or start it with its own launcher"
            );
        }
        if !lists(WRAPPERS, &program.file_name().unwrap_or_default().to_string_lossy()) {
            break;
        }
    }
    Ok(())
}

/// One that was built for PMIx can join mpirun's job.
fn other_mpi(program: &Path) -> Option<String> {
    let listing = Command::new("ldd").arg(program).stdin(Stdio::null()).output().ok()?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let named = |start| listing.split_whitespace().find(|word| word.starts_with(start));
    OTHERS.into_iter().find_map(named).filter(|_| named("libpmix").is_none()).map(String::from)
}
