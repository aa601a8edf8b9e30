//! How long a whole job takes that does next to nothing.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use bytelane_tests::{compile_c, installed_command, mpirun, run_with_time_limit, workspace_root};

use crate::contender::{Contender, TIME_LIMIT_PER_FIGURE};
use crate::figure::Figure;
use crate::{comparison, table, target};

/// `bytelane run` against `mpirun` on vader, with two ranks.
pub fn compare(pairs: u32) -> Result<(), String> {
    let program = compile_c(&workspace_root().join("benchmarks/mpi_crowd.c"));
    let stock = &["--mca", "pml", "ob1", "--mca", "btl", "self,vader"];
    let subject = Launch {
        name: "run",
        launcher: installed_command()?,
        options: &["run"],
        program: &program,
    };
    let baseline = Launch {
        name: "mpirun",
        launcher: mpirun().get_program().into(),
        options: stock,
        program: &program,
    };
    let figures = target::figures(target::LAUNCH);
    let comparisons = comparison::compare(&subject, &baseline, &figures, pairs)?;
    println!("\n`bytelane run` with two ranks");
    table::print(subject.name, baseline.name, &comparisons, target::LAUNCH);
    Ok(())
}

struct Launch<'a> {
    name: &'a str,
    launcher: PathBuf,
    options: &'a [&'a str],
    program: &'a Path,
}

impl Contender for Launch<'_> {
    fn name(&self) -> &str {
        self.name
    }

    fn measure(&self, _: &[Figure]) -> Result<Vec<f64>, String> {
        let mut command = Command::new(&self.launcher);
        command.args(self.options).args(["-n", "2"]).arg(self.program).arg("init:8").envs([
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ("OMPI_MCA_oob_tcp_if_include", "lo"),
        ]);
        let start = Instant::now();
        let outcome = run_with_time_limit(command, TIME_LIMIT_PER_FIGURE);
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        match outcome.succeeded() {
            true => Ok(vec![milliseconds]),
            false => Err(format!("the run on {} failed:\n{outcome}", self.name)),
        }
    }
}
