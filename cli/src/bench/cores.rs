//! The cores that this process may use.

use std::collections::HashSet;
use std::fs;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// One CPU from each physical core.
pub fn allowed() -> Result<Vec<usize>> {
    let mask = sched_getaffinity(None).context("cannot read this process's CPU binding")?;
    let mut seen = HashSet::new();
    let is_first_of_its_core = |cpu: &usize| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        fs::read(path).map_or(true, |siblings| seen.insert(siblings))
    };
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).filter(is_first_of_its_core).collect())
}

pub fn pin_this_thread(cpu: usize) -> Result<()> {
    let mut mask = CpuSet::new();
    mask.set(cpu);
    sched_setaffinity(None, &mask).with_context(|| format!("cannot pin a thread to CPU {cpu}"))
}

/// Returns whether it warned.
pub fn warn_if_fewer_than(threads: usize) -> Result<bool> {
    let cores = allowed()?.len();
    if cores < threads {
        crate::tell(&format!(
            "warning: {threads} threads have only {cores} core(s), so the figures measure the \
             scheduler"
        ));
    }
    Ok(cores < threads)
}
