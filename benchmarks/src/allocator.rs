//! `examples/vec_stream.rs`, on bytelane and on vader.

use std::path::PathBuf;

use bytelane_tests::{Btl, cargo, work_dir};

use crate::contender::{Conditions, Contender, OpenMpi};
use crate::{comparison, table, target};

pub fn compare(conditions: Conditions, pairs: u32) -> Result<(), String> {
    let program = build()?;
    let [subject, baseline] = [Btl::Bytelane, Btl::Vader]
        .map(|btl| OpenMpi::new(btl, conditions).running(program.clone()));
    let figures = target::figures(target::WITH_ALLOCATOR);
    let comparisons = comparison::compare(&subject, &baseline, &figures, pairs)?;
    let targets = if conditions.touch || conditions.no_cma { &[] } else { target::WITH_ALLOCATOR };
    table::print(subject.name(), baseline.name(), &comparisons, targets);
    Ok(())
}

fn build() -> Result<PathBuf, String> {
    let status = cargo()
        .args(["build", "--quiet", "--release", "--package", "bytelane-benchmarks"])
        .args(["--example", "vec_stream"])
        .status()
        .map_err(|error| format!("cannot start cargo: {error}"))?;
    let program = work_dir().with_file_name("release/examples/vec_stream");
    status.success().then_some(program).ok_or_else(|| "vec_stream did not build".into())
}
