//! What a job's devices share: the engine, and the other ranks' records.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use antidote::{Mutex, MutexGuard};
use bytelane_modex::{Launcher, ProcessName, Record};

use super::abort::Abort;
use crate::api::device::ForeignProgress;
use crate::memory::arena::Arena;
use crate::raw::{Engine, Program};
use crate::transport::shm;
use crate::{Error, Result};

pub(crate) struct Roster {
    pub(crate) engine: Engine,
    pub(crate) arena: Arc<Arena>,
    /// Tells this from the other jobs that the process has joined.
    pub(crate) serial: u64,
    pub(crate) size: u32,
    pub(crate) foreign_progress: OnceLock<Box<dyn ForeignProgress>>,
    /// Shared by ranks that are run as threads.
    pub(crate) abort: OnceLock<Arc<Abort>>,
    /// The highest that any of this rank's communicators has had.
    pub(crate) last_context: AtomicU32,
    /// Before then, the launcher has no records to give. Relaxed: its lock orders the rest.
    pub(super) has_joined: AtomicBool,
    /// By rank, how many devices it has, or 0 until that is known. Reading takes no lock.
    devices: Box<[AtomicU16]>,
    records: Mutex<HashMap<u32, Arc<Record>>>,
    launcher: Mutex<Box<dyn Launcher>>,
}

impl Roster {
    pub(super) fn new(launcher: Box<dyn Launcher>, engine: Engine, arena: Arc<Arena>) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let own = engine.record().clone();
        Self {
            engine,
            arena,
            serial: SERIALS.fetch_add(1, Ordering::Relaxed),
            size: launcher.size(),
            foreign_progress: OnceLock::new(),
            abort: OnceLock::new(),
            last_context: AtomicU32::new(0),
            has_joined: AtomicBool::new(false),
            devices: (0..launcher.size()).map(|_| AtomicU16::new(0)).collect(),
            records: Mutex::new([(own.name.rank, Arc::new(own))].into()),
            launcher: Mutex::new(launcher),
        }
    }

    pub(crate) fn rank(&self) -> u32 {
        self.engine.record().name.rank
    }

    #[inline]
    pub(crate) fn devices_of(&self, rank: u32) -> Result<u16> {
        // Relaxed: every store is of the same value, which stands alone.
        let known = self.devices.get(rank as usize).map(|it| it.load(Ordering::Relaxed));
        if let Some(devices @ 1..) = known {
            return Ok(devices);
        }
        let devices = self.record(rank)?.devices;
        self.devices[rank as usize].store(devices, Ordering::Relaxed);
        Ok(devices)
    }

    /// Asks the launcher the first time.
    pub(crate) fn record(&self, rank: u32) -> Result<Arc<Record>> {
        if rank >= self.size {
            return Err(Error::no_such_rank(rank, self.size));
        }
        let records = || self.records.lock();
        if let Some(record) = records().get(&rank) {
            return Ok(record.clone());
        }
        let record = self.launcher().lookup(ProcessName { rank, ..self.engine.record().name })?;
        Ok(records().entry(rank).or_insert(Arc::new(record)).clone())
    }

    /// Ranks of one node share no memory if they are in different network namespaces. Then every rank
    /// finds so, and this joins the network and says that they must all publish again.
    pub(super) fn join_network_if_split(&self) -> Result<bool> {
        if self.size > self.launcher().local_size() {
            return Ok(false);
        }
        // A missing record is reported if it is ever needed.
        let records = Vec::from_iter((0..self.size).filter_map(|rank| self.record(rank).ok()));
        // A rank that has another transport, or none, was set up by its user.
        let namespaces = records.iter().map(|record| match &record.addresses[..] {
            [only] if only.transport == shm::NAME => shm::network_namespace_of(&only.bytes),
            _ => None,
        });
        let is_split = namespaces.collect::<Option<HashSet<_>>>().is_some_and(|all| all.len() > 1);
        if is_split {
            self.engine.join_network()?;
            self.records.lock().retain(|&rank, _| rank == self.rank());
        }
        Ok(is_split)
    }

    pub(super) fn launcher(&self) -> MutexGuard<'_, Box<dyn Launcher>> {
        self.launcher.lock()
    }

    pub(super) fn try_launcher(&self) -> Option<MutexGuard<'_, Box<dyn Launcher>>> {
        self.launcher.try_lock().ok()
    }
}

impl Program for Arc<Roster> {
    fn record(&self, rank: u32) -> Option<Record> {
        self.has_joined.load(Ordering::Relaxed).then_some(())?;
        Roster::record(self, rank).ok().map(Arc::unwrap_or_clone)
    }
}
