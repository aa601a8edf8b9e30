//! What the environment says about how this process was started.

use std::os::fd::RawFd;
use std::str::FromStr;

use crate::pmi1::Endpoint;
use crate::{Error, Result};

/// The kind of launcher that started this process, and how to reach it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Launch {
    Pmix,
    Pmi1(Endpoint),
    Alone,
}

/// A source of environment variables.
pub(crate) struct Environment<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Environment<'_> {
    pub(crate) const PROCESS: Self = Self(&|name| std::env::var(name).ok());

    pub(crate) fn launch(&self) -> Result<Launch> {
        let has_pmi1 = self.has("PMI_FD") || self.has("PMI_PORT");
        match self.text("PMIX_NAMESPACE") {
            // Hydra starts its proxies with `srun`, whose variables then reach the ranks.
            Some(namespace) if has_pmi1 && namespace.starts_with("slurm.") => self.pmi1(),
            Some(_) if self.has("PMIX_RANK") => Ok(Launch::Pmix),
            _ if has_pmi1 => self.pmi1(),
            _ => self.alone(),
        }
    }

    /// The random key that Open MPI 4's `mpirun` gives to all ranks of a launch.
    #[cfg(feature = "pmix")]
    pub(crate) fn mpirun_key(&self) -> Option<String> {
        // Under other launchers `MPI_Init` sets the key, so only some ranks might have it yet.
        self.text("OMPI_MCA_orte_precondition_transports")
            .filter(|_| self.has("OMPI_COMM_WORLD_SIZE"))
    }

    /// How many ranks Hydra started on this node.
    pub(crate) fn hydra_local_size(&self) -> Result<u32> {
        self.number("MPI_LOCALNRANKS")
    }

    fn pmi1(&self) -> Result<Launch> {
        Ok(Launch::Pmi1(match self.text("PMI_PORT") {
            Some(address) if self.has("PMI_ID") || !self.has("PMI_FD") => {
                Endpoint::Port { address, id: self.number("PMI_ID")? }
            }
            _ => Endpoint::Inherited {
                fd: self.number::<RawFd>("PMI_FD")?,
                rank: self.number("PMI_RANK")?,
                size: self.number("PMI_SIZE")?,
            },
        }))
    }

    /// Refuses to turn a launch of several tasks into as many jobs of one.
    fn alone(&self) -> Result<Launch> {
        // Unlike SLURM_NTASKS, the step's count is not set in an `sbatch` or `salloc` shell.
        const TASK_COUNTS: [&str; 3] = ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"];
        // `srun --pty` gives a shell to one task, whatever the count.
        if self.has("SLURM_PTY_PORT") {
            return Ok(Launch::Alone);
        }
        for variable in TASK_COUNTS {
            if let Ok(tasks @ 2..) = self.number::<u32>(variable) {
                return Err(Error::Launcher(format!(
                    "this process is one of {tasks} tasks ({variable}), but their launcher offers \
                     neither PMIx nor PMI-1, so they cannot find each other; start them with \
                     `srun --mpi=pmix`, `srun --mpi=pmi2`, `mpirun` or `mpiexec`"
                )));
            }
        }
        Ok(Launch::Alone)
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<T> {
        let text = self.text(name).unwrap_or_default();
        text.parse().map_err(|_| {
            Error::Launcher(format!(
                "the launcher should have set {name} to a number, but it is {text:?}; \
                 check that no wrapper script changes the launcher's variables"
            ))
        })
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    pub(crate) fn text(&self, name: &str) -> Option<String> {
        (self.0)(name).filter(|value| !value.is_empty())
    }
}

#[cfg(test)]
impl Environment<'_> {
    /// Runs `read` on variables that are written as `A=1 B=2`.
    pub(crate) fn with<T>(variables: &str, read: impl FnOnce(&Environment<'_>) -> T) -> T {
        read(&Environment(&|name| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into())
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PMI_FD: &str = "PMI_FD=6 PMI_RANK=1 PMI_SIZE=2";
    const INHERITED: Launch = Launch::Pmi1(Endpoint::Inherited { fd: 6, rank: 1, size: 2 });

    fn launch(variables: &str) -> Result<Launch> {
        Environment::with(variables, |environment| environment.launch())
    }

    #[test]
    fn each_launcher_is_recognised() {
        assert_eq!(launch(""), Ok(Launch::Alone));
        assert_eq!(launch("PMIX_NAMESPACE=7 PMIX_RANK=0"), Ok(Launch::Pmix));
        assert_eq!(launch(PMI_FD), Ok(INHERITED));
        let port = Endpoint::Port { address: "localhost:4000".into(), id: 3 };
        assert_eq!(launch("PMI_PORT=localhost:4000 PMI_ID=3"), Ok(Launch::Pmi1(port)));
    }

    #[test]
    fn a_launcher_inside_slurm_wins() {
        let hydra = format!("PMIX_NAMESPACE=slurm.pmix.4.0 PMIX_RANK=0 {PMI_FD}");
        assert_eq!(launch(&hydra), Ok(INHERITED));
        let mpirun = format!("PMIX_NAMESPACE=1234 PMIX_RANK=0 {PMI_FD}");
        assert_eq!(launch(&mpirun), Ok(Launch::Pmix));
    }

    #[test]
    fn a_slurm_shell_is_a_job_of_one() {
        for shell in [
            "SLURM_NTASKS=4 SLURM_PROCID=0",
            "SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1",
            "SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=4000",
        ] {
            assert_eq!(launch(shell), Ok(Launch::Alone), "{shell}");
        }
    }

    #[test]
    fn several_tasks_without_pmi_get_the_remedy() {
        for tasks in ["SLURM_STEP_NUM_TASKS=4", "PMI_SIZE=2"] {
            let message = launch(tasks).unwrap_err().to_string();
            assert!(message.contains("srun --mpi=pmix"), "{message}");
        }
    }

    #[test]
    fn a_bad_variable_is_named() {
        let error = launch("PMI_FD=6 PMI_RANK=one PMI_SIZE=2").unwrap_err();
        assert!(error.to_string().contains("PMI_RANK"), "{error}");
    }
}
