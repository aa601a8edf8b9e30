//! Many ranks on two cores.

use std::path::PathBuf;

use bytelane_tests::{Btl, Job, compile_c, workspace_root};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::contender::{Conditions, Contender, TIME_LIMIT_PER_FIGURE, read_values};
use crate::figure::Figure;
use crate::target::Target;
use crate::{comparison, table, target};

const CORES: usize = 2;

/// Each crowd is a number of ranks, and their targets. With `noise`, vader meets itself.
pub fn compare<'a>(
    crowds: impl IntoIterator<Item = (usize, &'a [(Figure, Target)])>,
    pairs: u32,
    noise: bool,
) -> Result<(), String> {
    keep_to_two_cores()?;
    for (ranks, targets) in crowds {
        let [subject, baseline] = [if noise { Btl::Vader } else { Btl::Bytelane }, Btl::Vader]
            .map(|btl| Crowd::new(btl, ranks));
        let comparisons =
            comparison::compare(&subject, &baseline, &target::figures(targets), pairs)?;
        println!("\n{ranks} ranks on two cores");
        table::print(
            subject.name(),
            baseline.name(),
            &comparisons,
            if noise { &[] } else { targets },
        );
    }
    Ok(())
}

/// `mpi_crowd.c` on one BTL of Open MPI.
struct Crowd {
    btl: Btl,
    ranks: usize,
    program: PathBuf,
}

impl Crowd {
    fn new(btl: Btl, ranks: usize) -> Self {
        Self { btl, ranks, program: compile_c(&workspace_root().join("benchmarks/mpi_crowd.c")) }
    }
}

impl Contender for Crowd {
    fn name(&self) -> &str {
        self.btl.name()
    }

    fn measure(&self, figures: &[Figure]) -> Result<Vec<f64>, String> {
        // Open MPI would count the machine's cores, and not yield if it has enough.
        let job =
            Job::on(self.btl, &self.program).ranks(self.ranks).mca("mpi_yield_when_idle", "1");
        let job = job.args(Conditions::default().arguments(figures));
        let outcome = job.time_limit(TIME_LIMIT_PER_FIGURE * figures.len() as u32).run();
        read_values(self.name(), &outcome, figures.len())
    }
}

/// Confines every job that this thread starts from now on.
pub fn keep_to_two_cores() -> Result<(), String> {
    let failed = |error| format!("cannot keep to two cores: {error}");
    let (allowed, mut kept) = (sched_getaffinity(None).map_err(failed)?, CpuSet::new());
    (0..CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .take(CORES)
        .for_each(|cpu| kept.set(cpu));
    sched_setaffinity(None, &kept).map_err(failed)
}
