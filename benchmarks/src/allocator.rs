//! `examples/vec_stream.rs`, on bytelane and on vader.

use bytelane_tests::Btl;

use crate::contender::{Conditions, Contender, OpenMpi, build_example};
use crate::{comparison, table, target};

pub fn compare(conditions: Conditions, pairs: u32) -> Result<(), String> {
    let program = build_example("vec_stream")?;
    let [subject, baseline] = [Btl::Bytelane, Btl::Vader]
        .map(|btl| OpenMpi::new(btl, conditions).running(program.clone()));
    let figures = target::figures(target::WITH_ALLOCATOR);
    let comparisons = comparison::compare(&subject, &baseline, &figures, pairs)?;
    let targets = if conditions.touch || conditions.no_cma { &[] } else { target::WITH_ALLOCATOR };
    table::print(subject.name(), baseline.name(), &comparisons, targets);
    Ok(())
}
