//! Finds Open MPI's launcher.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use which::which;

/// `alternative` tells a user who has none what to do instead.
pub fn find(alternative: &str) -> Result<PathBuf> {
    match env::var_os("MPIRUN").filter(|name| !name.is_empty()) {
        Some(name) => which(&name).map_err(|_| {
            anyhow!("MPIRUN is {name:?}, which is not a program; set it to Open MPI's mpirun")
        }),
        // On Debian the plain name may belong to MPICH.
        None => which("mpirun.openmpi").or_else(|_| which("mpirun")).map_err(|_| {
            anyhow!(
                "cannot find Open MPI's mpirun; install it (Debian: openmpi-bin), set MPIRUN, \
                 {alternative}"
            )
        }),
    }
}
