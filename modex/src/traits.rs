//! What a backend provides.

use std::ffi::CStr;
use std::time::Duration;

use crate::{Error, LocalRank, ProcessName, Record, Result};

/// A store in which each process publishes one value for its peers to read.
///
/// A backend moves bytes. Callers use [`publish`](Self::publish) and [`lookup`](Self::lookup).
pub trait Modex: Send {
    /// The name of this process.
    fn name(&self) -> ProcessName;

    /// Stores this process's value, once. Peers are sure to see it only after the next fence.
    fn put(&mut self, bytes: &[u8]) -> Result<()>;

    /// Fetches the value of `name`, or fails with [`Error::NotPublished`] if it has none.
    fn get(&mut self, name: ProcessName) -> Result<Vec<u8>>;

    /// Stores this process's record, once.
    fn publish(&mut self, record: &Record) -> Result<()> {
        self.put(&record.encode()?)
    }

    /// Fetches the record of `name`, and checks that it describes that process.
    fn lookup(&mut self, name: ProcessName) -> Result<Record> {
        let record = Record::decode(&self.get(name)?)?;
        if record.name != name {
            return Err(Error::WrongProcess { wanted: name, found: record.name });
        }
        Ok(record)
    }
}

/// One rank's connection to whatever started its job.
pub trait Launcher: Modex {
    /// A short name for reports, such as `pmix`.
    fn kind(&self) -> &'static str;

    /// How many ranks the job has.
    fn size(&self) -> u32;

    /// How many of them are on this node, this one included. Known before anything is put.
    fn local_size(&self) -> u32;

    /// This rank's position among those, if the launcher tells it.
    fn local_rank(&self) -> Option<u32> {
        LocalRank::from_env().ok().flatten().map(|rank| rank.index)
    }

    /// What the launcher has stored about the job under a PMIx key, such as `pmix.hwlocxml2` for
    /// the node's topology. Numbers come in decimal.
    fn job_value(&self, _key: &'static CStr) -> Option<String> {
        None
    }

    /// The locality string of each rank on this node, by local rank, if the launcher bound them all.
    fn localities(&self) -> Option<Vec<String>> {
        None
    }

    /// Waits until every rank has called this, which makes all that they put visible.
    ///
    /// # Errors
    /// [`Error::Timeout`] after `timeout`. The rank stays in that fence, and calling again
    /// resumes the wait.
    fn fence(&mut self, timeout: Duration) -> Result<()>;

    /// Begins a second exchange, in which this rank puts again and reads only what others have put
    /// again. Every rank must do so, and at most once.
    fn start_over(&mut self) -> Result<()> {
        Err(Error::AlreadyPublished)
    }

    /// Asks the launcher to kill every rank, and to fail with `status`. The caller then exits with that
    /// itself, which is all that happens if the launcher cannot be asked.
    fn abort(&mut self, _status: u8) {}

    /// Tells the launcher that this rank is leaving in good order. Further calls do nothing.
    fn finalize(&mut self) -> Result<()>;
}
