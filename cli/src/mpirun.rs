//! Finds Open MPI's launcher.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow};
use which::which;

/// `alternative` tells a user who has none what to do instead.
pub fn find(alternative: &str) -> Result<PathBuf> {
    match env::var_os("MPIRUN").filter(|name| !name.is_empty()) {
        Some(name) => which(&name).map_err(|_| {
            anyhow!("MPIRUN is {name:?}, which is not a program; set it to Open MPI's mpirun")
        }),
        None => first_on_path().map_err(|_| {
            anyhow!(
                "cannot find Open MPI's mpirun; install it (Debian: openmpi-bin), set MPIRUN, \
                 {alternative}"
            )
        }),
    }
}

/// `ompi_info` marks an Open MPI. On Debian the plain `mpirun` beside it may belong to MPICH.
fn first_on_path() -> which::Result<PathBuf> {
    let marker = which("ompi_info").unwrap_or_default();
    which(marker.with_file_name("mpirun.openmpi"))
        .or_else(|_| which(marker.with_file_name("mpirun")))
}

pub fn is_version_4(mpirun: &Path) -> bool {
    let output = Command::new(mpirun).arg("--version").output();
    output.is_ok_and(|it| String::from_utf8_lossy(&it.stdout).contains(") 4."))
}
