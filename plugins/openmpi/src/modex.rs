//! Open MPI's own modex. Going through it works whichever PMIx it was built with, and across jobs.

use std::ffi::{CStr, CString, c_int};
use std::sync::atomic::{AtomicU32, Ordering};

use bytelane::modex::{Error, Modex, ProcessName, Result};

use crate::opal::*;
use crate::version::{self, Value, Wait};

/// The same in every version, so that a mismatch is reported and not taken for absence.
const KEY: &CStr = c"btl.bytelane";

/// Open MPI 5 starts the components again for a session that follows the last, on all of a job's ranks.
/// Relaxed: it changes only then.
static STARTS: AtomicU32 = AtomicU32::new(0);

/// PMIx keeps a key's first value on other hosts, so each later start has a key of its own.
fn key_of_this_start() -> Option<CString> {
    let starts = Some(STARTS.load(Ordering::Relaxed)).filter(|&starts| starts > 1)?;
    CString::new(format!("btl.bytelane.{starts}")).ok()
}

/// `OPAL_VPID_WILDCARD`.
pub(crate) const WHOLE_JOB: u32 = u32::MAX - 1;

/// Open MPI commits and fences between starting its components and adding processes.
pub(crate) struct OpenMpiModex;

pub(crate) fn process_name(name: opal_process_name_t) -> ProcessName {
    ProcessName { job: name.jobid.into(), rank: name.vpid }
}

impl Modex for OpenMpiModex {
    fn name(&self) -> ProcessName {
        // SAFETY: the local process's record lives as long as Open MPI does.
        process_name(unsafe { (*opal_proc_local_get()).proc_name })
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        STARTS.fetch_add(1, Ordering::Relaxed);
        let later = key_of_this_start();
        [KEY]
            .into_iter()
            .chain(later.as_deref())
            .try_for_each(|key| check_put(version::put(key, bytes)))
    }

    fn get(&mut self, name: ProcessName) -> Result<Vec<u8>> {
        let later = key_of_this_start().filter(|_| name.job == self.name().job);
        match version::get(name, later.as_deref().unwrap_or(KEY), Wait::ForOwner) {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            _ => Err(Error::NotPublished(name)),
        }
    }
}

pub(crate) fn check_put(status: c_int) -> Result<()> {
    match status {
        OPAL_SUCCESS => Ok(()),
        code => Err(Error::Launcher(format!("Open MPI's modex refused a put, with code {code}"))),
    }
}

/// How many ranks this process's own job has.
pub(crate) fn job_size() -> u32 {
    let job = ProcessName { rank: WHOLE_JOB, ..OpenMpiModex.name() };
    match version::get(job, c"pmix.job.size", Wait::ForOwner) {
        Some(Value::Number(size)) => size as u32,
        _ => 1,
    }
}
