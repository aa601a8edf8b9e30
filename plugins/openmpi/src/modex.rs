//! Open MPI's own modex. Going through it works whichever PMIx it was built with, and across jobs.

use std::ffi::{CStr, c_int};

use bytelane::modex::{Error, Modex, ProcessName, Result};

use crate::opal::*;
use crate::version::{self, Value, Wait};

/// The same in every version, so that a mismatch is reported and not taken for absence.
const KEY: &CStr = c"btl.bytelane";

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
        check_put(version::put(KEY, bytes))
    }

    fn get(&mut self, name: ProcessName) -> Result<Vec<u8>> {
        match version::get(name, KEY, Wait::ForOwner) {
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
