//! Installs other MPI libraries, and builds `mpi_bench.c` for each.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use bytelane_tests::{run_with_time_limit, work_dir, workspace_root};

const TIME_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Library {
    pub launcher: PathBuf,
    pub mpi_bench: PathBuf,
    /// Where the program must be told to find the library.
    pub search_path: Option<PathBuf>,
}

impl Library {
    pub fn open_mpi_5() -> Result<Self, String> {
        // The builds whose names begin otherwise are empty.
        Self::from_conda_forge("open-mpi", &["openmpi=5=h*", "ucx=1.22"], "mpirun")
    }

    pub fn mpich_5() -> Result<Self, String> {
        Self::from_conda_forge("mpich", &["mpich=5=h*"], "mpiexec.hydra")
    }

    pub fn system_mpich() -> Result<Self, String> {
        let mpicc = Command::new(find("mpicc.mpich", "mpich and libmpich-dev")?);
        let launcher = find("mpiexec.mpich", "mpich")?;
        Ok(Self { launcher, mpi_bench: compile(mpicc, "system-mpich")?, search_path: None })
    }

    /// Replaces `mpi_bench.c` with a program that is linked to another build of this library.
    pub fn running(self, program: &Path) -> Self {
        let search_path = self.launcher.ancestors().nth(2).map(|prefix| prefix.join("lib"));
        Self { mpi_bench: program.into(), search_path, ..self }
    }

    fn from_conda_forge(name: &str, packages: &[&str], launcher: &str) -> Result<Self, String> {
        let prefix = work_dir().join("peers").join(name);
        install(&prefix, packages)?;
        let mut mpicc = Command::new(prefix.join("bin/mpicc"));
        // The wrappers would look for conda-forge's own compiler.
        mpicc.envs([("OMPI_CC", "gcc"), ("MPICH_CC", "gcc")]);
        mpicc.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(prefix.join("lib"));
        Ok(Self {
            launcher: prefix.join("bin").join(launcher),
            mpi_bench: compile(mpicc, name)?,
            search_path: None,
        })
    }
}

fn install(prefix: &Path, packages: &[&str]) -> Result<(), String> {
    let (record, wanted) = (prefix.join("installed"), packages.join(" "));
    if fs::read_to_string(&record).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    let mut micromamba = Command::new(find("micromamba", "it from conda-forge")?);
    eprintln!("==> Installing {wanted} in {}", prefix.display());
    micromamba.args(["create", "--yes", "--quiet", "--override-channels"]);
    micromamba.args(["--channel", "conda-forge", "--prefix"]).arg(prefix).args(packages);
    run(micromamba)?;
    fs::write(&record, wanted).map_err(|error| format!("{}: {error}", record.display()))
}

fn compile(mut mpicc: Command, name: &str) -> Result<PathBuf, String> {
    let program = work_dir().join(format!("mpi_bench-{name}"));
    mpicc.args(["-std=gnu11", "-O3", "-o"]).arg(&program);
    mpicc.arg(workspace_root().join("benchmarks/mpi_bench.c"));
    run(mpicc).map(|()| program)
}

fn find(program: &str, remedy: &str) -> Result<PathBuf, String> {
    which::which(program).map_err(|_| format!("{program} is missing; install {remedy}"))
}

fn run(command: Command) -> Result<(), String> {
    let outcome = run_with_time_limit(command, TIME_LIMIT);
    if outcome.succeeded() { Ok(()) } else { Err(outcome.to_string()) }
}
