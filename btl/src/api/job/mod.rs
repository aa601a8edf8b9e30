//! One rank's membership of a job.

mod abort;
mod builder;
#[cfg(feature = "mpi")]
mod communicator;
mod leaving;
#[cfg(feature = "mpi")]
mod mpi_progress;
mod roster;
mod running;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{fmt, mem};

pub use self::builder::JobBuilder;
pub(crate) use self::roster::Roster;
pub(crate) use self::running::{Ending, first_failure};
pub use self::running::{run, run_in_process};
use crate::api::device::DevicePool;
use crate::base::print_line;
use crate::raw::{Counters, PeerReport};
use crate::{Device, Error, Region, Result, Settings, Span, gpu};

/// This rank's place among the processes of a job. Threads share it, and take a [`Device`] each.
///
/// End with [`leave`](Self::leave). If a rank only drops its job, peers that are still at work get
/// [`Error::PeerLeft`], and a PMI-1 launcher takes it for a failure.
pub struct Job {
    roster: Arc<Roster>,
    device_pool: Arc<DevicePool>,
}

impl Job {
    /// Joins the job that this process was started in, with one device.
    ///
    /// The launcher may speak PMIx (Open MPI's `mpirun`, `srun --mpi=pmix`) or PMI-1 (MPICH's
    /// `mpiexec`, `srun --mpi=pmi2`). Without one, the job has one rank. It is an error if a rank
    /// has not arrived within the `join_timeout` setting.
    ///
    /// If the launcher dies before the rank has left the job or dropped it, the process exits.
    pub fn join() -> Result<Self> {
        Self::builder().join()
    }

    /// Joins the ranks of an MPI communicator, all of which must call this. They keep their
    /// numbers, and MPI's own traffic goes on beside the job's.
    ///
    /// While this thread is blocked in one of the job's calls, it lets MPI make progress. It cannot
    /// at the threading level `Serialized`, where another thread may be in MPI at the time.
    #[cfg(feature = "mpi")]
    pub fn join_mpi(communicator: &impl mpi::traits::Communicator) -> Result<Self> {
        Self::builder().join_mpi(communicator)
    }

    /// Makes all `size` ranks of a job inside this process, for tests.
    ///
    /// ```
    /// use bytelane::{Job, Tag};
    ///
    /// let ranks = Job::in_process(2)?;
    /// ranks[0].device(0)?.send(1, Tag::new(7), b"ping")?;
    /// assert_eq!(ranks[1].device(0)?.recv()?.bytes(), b"ping");
    /// # Ok::<(), bytelane::Error>(())
    /// ```
    pub fn in_process(size: u32) -> Result<Vec<Self>> {
        Self::builder().in_process(size)
    }

    /// For more devices, other settings or another transport.
    pub fn builder() -> JobBuilder {
        JobBuilder::default()
    }

    fn new(roster: Roster) -> Self {
        let device_pool = DevicePool::new(roster.engine.record().devices);
        let roster = Arc::new(roster);
        roster.engine.start_monitor(roster.size, Box::new(roster.clone()), true);
        Self { roster, device_pool: Arc::new(device_pool) }
    }

    /// Follows the exchange of all ranks' records.
    fn joined(self) -> Self {
        self.roster.has_joined.store(true, Ordering::Relaxed);
        self
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> u32 {
        self.roster.rank()
    }

    /// How many ranks there are.
    pub fn size(&self) -> u32 {
        self.roster.size
    }

    /// How many devices this rank has. Other ranks may have more or fewer.
    pub fn devices(&self) -> u16 {
        self.roster.engine.record().devices
    }

    /// How many devices `rank` has.
    pub fn devices_of(&self, rank: u32) -> Result<u16> {
        self.roster.devices_of(rank)
    }

    /// How the job was joined: `pmix`, `pmi-1`, `mpi` or `in-process`.
    pub fn launcher(&self) -> &'static str {
        self.roster.launcher().kind()
    }

    /// The settings that it runs with.
    pub fn settings(&self) -> &Settings {
        self.roster.engine.settings()
    }

    /// Takes a device, which nobody else can until it is dropped. Its unreceived messages and
    /// unfinished operations are then kept for the next taker.
    pub fn device(&self, index: u16) -> Result<Device> {
        self.device_pool.take(&self.roster, index)
    }

    /// Allocates `len` zeros that peers can reach. No other rank takes part.
    pub fn region(&self, len: usize) -> Result<Region> {
        Region::new(&self.roster, len)
    }

    /// Opens device or managed memory to peers' puts and gets. Atomics do not work on it.
    pub fn gpu_region(&self, buffer: gpu::Buffer) -> Result<Region> {
        Region::on_gpu(&self.roster, buffer)
    }

    /// The region that a [`Region::handle`] stands for. Any other bytes are an error.
    pub fn open(&self, handle: &[u8]) -> Result<Span> {
        Span::open(&self.roster, handle)
    }

    /// How each peer that has been used is reached, with the reason for any fallback.
    pub fn report(&self) -> Vec<PeerReport> {
        self.roster.engine.report()
    }

    /// What each device that has been opened has done so far.
    pub fn counters(&self) -> Vec<Counters> {
        self.roster.engine.counters()
    }

    /// Waits for every rank to call this, and tells the launcher that all is well. Every device
    /// must have been closed or dropped. Unreceived messages are discarded, on every device.
    pub fn leave(self) -> Result<()> {
        self.leave_in_place()
    }

    fn leave_in_place(&self) -> Result<()> {
        if let Some(index) = self.device_pool.first_in_use() {
            let remedy = "close or drop every device before leaving the job";
            return Err(Error::Invalid(format!("device {index} is in use; {remedy}")));
        }
        self.wait_for_all_to_leave()?;
        Ok(self.roster.launcher().finalize()?)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.roster.engine.is_in_this_process() {
            // Dropping these would end the parent's connection to the launcher.
            return mem::forget((self.roster.clone(), self.device_pool.clone()));
        }
        self.roster.engine.monitor().inspect(|monitor| monitor.close());
        if self.settings().report() {
            for report in self.report() {
                let record = self.roster.record(report.peer.process.rank);
                print_line(&report.line(record.as_ref().map_or("host unknown", |peer| &peer.host)));
            }
            self.counters().iter().for_each(|counters| print_line(&counters.to_string()));
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
