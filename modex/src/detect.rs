//! Connecting to whichever launcher started this process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::environment::{Environment, Launch};
use crate::mpi::Mpi;
use crate::pmi1::Pmi1;
use crate::{Error, InProcess, Launcher, Result};

/// Connects to the launcher that started this process.
///
/// | Started by | [`Launcher::kind`] |
/// |---|---|
/// | Open MPI's `mpirun`, `srun --mpi=pmix` | `pmix` |
/// | MPICH's `mpiexec`, `srun --mpi=pmi2` | `pmi-1` |
/// | No launcher, which makes a job of one | `in-process` |
///
/// This waits for no other rank. `timeout` limits each later request to the launcher, such as a
/// lookup. End with [`Launcher::finalize`]. Dropping the result does that only under PMIx, and not
/// during a panic: Hydra ends a job only if the rank that failed has not finalized.
///
/// If the launcher dies before the result is finalized or dropped, the process says so and exits
/// with status 1, whatever it is doing.
///
/// A record is fetched when it is looked up, and PMIx may stop serving a node's records once its
/// ranks have left. A fence before [`Launcher::finalize`] keeps them all available.
///
/// Under PMIx the program may also call `MPI_Init`, before or after, if all ranks keep one
/// order. A PMI-1 connection has a single user, so there it may not.
///
/// # Errors
/// If the launcher cannot be reached, if it started several tasks but offers neither protocol,
/// or, under a launcher, on a second call or one after `MPI_Finalize`.
pub fn detect(timeout: Duration) -> Result<Box<dyn Launcher>> {
    match Environment::PROCESS.launch()? {
        Launch::Alone => Ok(Box::new(InProcess::job(1).remove(0))),
        Launch::Pmi1(endpoint) => {
            claim_launcher()?;
            let mut pmi = Pmi1::connect(&endpoint, timeout)?;
            pmi.start_watchdog()?;
            Ok(Box::new(pmi))
        }
        #[cfg(feature = "pmix")]
        Launch::Pmix => {
            claim_launcher()?;
            Ok(Box::new(crate::pmix::Pmix::connect(timeout)?))
        }
        #[cfg(not(feature = "pmix"))]
        Launch::Pmix => Err(pmix_not_built()),
    }
}

/// The [`Launcher::kind`] that [`detect`] would choose. Only reads the environment.
///
/// # Errors
/// What [`detect`] would report, if the environment already shows that it must fail.
pub fn detected_kind() -> Result<&'static str> {
    match Environment::PROCESS.launch()? {
        Launch::Alone => Ok(InProcess::KIND),
        Launch::Pmi1(_) => Ok(Pmi1::KIND),
        #[cfg(feature = "pmix")]
        Launch::Pmix => Ok(crate::pmix::Pmix::KIND),
        #[cfg(not(feature = "pmix"))]
        Launch::Pmix => Err(pmix_not_built()),
    }
}

/// Launchers serve one connection per rank, and cache what it puts, so a rank cannot come back.
fn claim_launcher() -> Result<()> {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    if Mpi::state() == Mpi::Finalized {
        return Err(Error::Launcher(
            "MPI has closed the connection to the launcher; join before MPI_Finalize".into(),
        ));
    }
    if CLAIMED.swap(true, Ordering::Relaxed) {
        return Err(Error::Launcher(
            "a process can connect to its launcher only once; join once and share the job".into(),
        ));
    }
    Ok(())
}

#[cfg(not(feature = "pmix"))]
fn pmix_not_built() -> Error {
    Error::Launcher(
        "a PMIx launcher started this process, but bytelane was built without its `pmix` feature; \
         enable it, or start the job with `srun --mpi=pmi2` or MPICH's `mpiexec`"
            .into(),
    )
}
