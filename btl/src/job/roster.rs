//! What a job's devices share: the engine, and the other ranks' records.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytelane_modex::{Launcher, ProcessName, Record};

use crate::arena::Arena;
use crate::raw::Engine;
use crate::{Error, Result};

pub(crate) struct Roster {
    pub(crate) engine: Engine,
    pub(crate) arena: Arc<Arena>,
    /// Tells this from the other jobs that the process has joined.
    pub(crate) serial: u64,
    pub(crate) size: u32,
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
            records: Mutex::new([(own.name.rank, Arc::new(own))].into()),
            launcher: Mutex::new(launcher),
        }
    }

    pub(crate) fn rank(&self) -> u32 {
        self.engine.record().name.rank
    }

    /// Asks the launcher the first time.
    pub(crate) fn record(&self, rank: u32) -> Result<Arc<Record>> {
        if rank >= self.size {
            return Err(Error::no_such_rank(rank, self.size));
        }
        let records = || self.records.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(record) = records().get(&rank) {
            return Ok(record.clone());
        }
        let record = self.launcher().lookup(ProcessName { rank, ..self.engine.record().name })?;
        Ok(records().entry(rank).or_insert(Arc::new(record)).clone())
    }

    pub(super) fn launcher(&self) -> MutexGuard<'_, Box<dyn Launcher>> {
        self.launcher.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
