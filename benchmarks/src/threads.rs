//! Whether threads with a communicator each get in each other's way.

use std::path::Path;

use bytelane_tests::{Btl, Job, compile_c, workspace_root};

use crate::contender::{Contender, read_values};
use crate::figure::Figure;
use crate::{comparison, table, target};

pub fn compare(pairs: u32) -> Result<(), String> {
    let program = &compile_c(&workspace_root().join("benchmarks/mpi_threads.c"));
    let subject = Layout { name: "threads", ranks: 1, threads: "2", program };
    let baseline = Layout { name: "ranks", ranks: 2, threads: "1", program };
    let targets = target::MPI_THREADS_AGAINST_PROCESSES;
    let comparisons = comparison::compare(&subject, &baseline, &target::figures(targets), pairs)?;
    table::print(subject.name, baseline.name, &comparisons, targets);
    Ok(())
}

struct Layout<'a> {
    name: &'a str,
    ranks: usize,
    threads: &'a str,
    program: &'a Path,
}

impl Contender for Layout<'_> {
    fn name(&self) -> &str {
        self.name
    }

    fn measure(&self, _: &[Figure]) -> Result<Vec<f64>, String> {
        let job = Job::on(Btl::Bytelane, self.program).ranks(self.ranks).arg(self.threads);
        read_values(self.name, &job.run(), 1)
    }
}
