//! This process's CPU binding. The masks are sized for any kernel, which `cpu_set_t` is not.

use std::ffi::c_ulong;
use std::{fs, io};

use crate::index_set::INDEX_LIMIT;
use crate::{Error, IndexSet, Result};

type Mask = [c_ulong; (INDEX_LIMIT / c_ulong::BITS) as usize];

const EMPTY: Mask = [0; size_of::<Mask>() / size_of::<c_ulong>()];

/// The CPUs on which any thread of this process may run.
pub fn binding() -> Result<IndexSet> {
    let failed = |cause: io::Error| Error::Binding(cause.to_string());
    let mut masks = vec![mask_of(0).map_err(failed)?];
    // A thread may end between the listing and the question.
    let threads = fs::read_dir("/proc/self/task").map_err(failed)?.flatten();
    masks.extend(
        threads.filter_map(|entry| mask_of(entry.file_name().to_str()?.parse().ok()?).ok()),
    );
    let union =
        masks.iter().fold(EMPTY, |union, mask| std::array::from_fn(|at| union[at] | mask[at]));
    let is_set = |&cpu: &u32| union[word_of(cpu)] & bit_of(cpu) != 0;
    Ok((0..INDEX_LIMIT).filter(is_set).collect())
}

/// Binds the calling thread, and so the threads and programs that it starts.
pub fn bind(cpus: &IndexSet) -> Result<()> {
    let mut mask = EMPTY;
    cpus.iter().filter(|&cpu| cpu < INDEX_LIMIT).for_each(|cpu| mask[word_of(cpu)] |= bit_of(cpu));
    // SAFETY: the kernel reads at most the given size.
    match unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), mask.as_ptr().cast()) } {
        0 => Ok(()),
        _ => Err(Error::Bind(format!("{cpus} ({})", io::Error::last_os_error()))),
    }
}

fn mask_of(thread: libc::pid_t) -> io::Result<Mask> {
    let mut mask = EMPTY;
    // SAFETY: the kernel writes at most the given size.
    match unsafe { libc::sched_getaffinity(thread, size_of::<Mask>(), mask.as_mut_ptr().cast()) } {
        0 => Ok(mask),
        _ => Err(io::Error::last_os_error()),
    }
}

fn word_of(cpu: u32) -> usize {
    (cpu / c_ulong::BITS) as usize
}

fn bit_of(cpu: u32) -> c_ulong {
    1 << (cpu % c_ulong::BITS)
}
