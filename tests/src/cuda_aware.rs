//! An Open MPI that was built with CUDA, which Debian's is not.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::fs::FlockOperation;

use crate::process::run_with_time_limit;
use crate::skip::{find_or_skip, skip};
use crate::tools::{is_open_mpi_5, lock_file, work_dir};

/// The release that Debian 12 has. Its builds whose names begin otherwise are empty.
const PACKAGE: &str = "openmpi=4.1.4=h*";

/// Installs conda-forge's, and returns its prefix, or `None` after skipping the test.
#[track_caller]
pub fn cuda_aware_open_mpi() -> Option<PathBuf> {
    if is_open_mpi_5() {
        // Its test bed has no network to download through.
        let prefix = env::var_os("TEST_CUDA_AWARE_OPEN_MPI").map(PathBuf::from);
        if prefix.is_none() {
            skip("install micromamba, and run this through scripts/with-debian-13");
        }
        return prefix;
    }
    let prefix = work_dir().join("cuda-aware-open-mpi");
    let _lock = lock_file("cuda-aware", FlockOperation::LockExclusive);
    if !is_complete(&prefix) {
        let mut install = Command::new(find_or_skip("micromamba", "it from conda-forge")?);
        // The system has all that it needs for C programs.
        install
            .args(["create", "--yes", "--quiet", "--no-deps", "--override-channels"])
            .args(["--channel", "conda-forge", PACKAGE, "--prefix"])
            .arg(&prefix);
        run_with_time_limit(install, Duration::from_secs(300)).assert_success();
    }
    Some(prefix)
}

/// A package's record is written after its files.
fn is_complete(prefix: &Path) -> bool {
    let mut records = prefix.join("conda-meta").read_dir().into_iter().flatten().flatten();
    records.any(|record| record.file_name().as_encoded_bytes().starts_with(b"openmpi-"))
}
