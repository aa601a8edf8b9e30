//! Peers' records, and joining the network when a job that began on one node comes to span several.

use std::collections::HashMap;
use std::sync::Once;

use antidote::{Mutex, MutexGuard};
use bytelane::Result;
use bytelane::modex::{Modex, ProcessName, Record};
use bytelane::raw::Engine;

use crate::modex::{OpenMpiModex, job_size};
use crate::name_service::NameService;
use crate::{log, version};

pub(crate) struct Directory {
    engine: Engine,
    /// Every rank of this job has tried to join the network before publishing.
    spans_nodes: bool,
    records: Mutex<HashMap<ProcessName, Entry>>,
    republished: Once,
    prepared_report: Once,
}

struct Entry {
    record: Record,
    /// No later record will come.
    is_final: bool,
}

pub(crate) fn is_on_network(record: &Record) -> bool {
    record.addresses.iter().any(|address| address.transport == "fabric")
}

impl Directory {
    /// Publishes this process's record.
    pub(crate) fn open(engine: Engine, spans_nodes: bool) -> Result<Self> {
        let directory = Self {
            engine,
            spans_nodes,
            records: Mutex::default(),
            republished: Once::new(),
            prepared_report: Once::new(),
        };
        if spans_nodes {
            directory.join_network();
        }
        OpenMpiModex.publish(directory.engine.record())?;
        Ok(directory)
    }

    /// Whether the job has ranks on other nodes, and this process cannot reach them.
    pub(crate) fn lacks_network(&self) -> bool {
        self.spans_nodes && !is_on_network(self.engine.record())
    }

    fn join_network(&self) {
        self.engine.join_network().unwrap_or_else(|error| {
            log::say(&format!("cannot reach other nodes: {error}. They are left to other BTLs."));
        });
    }

    fn records(&self) -> MutexGuard<'_, HashMap<ProcessName, Entry>> {
        self.records.lock()
    }

    pub(crate) fn record_of(&self, name: ProcessName) -> Result<Record> {
        let own = self.engine.record();
        if name == own.name {
            return Ok(own.clone());
        }
        if let Some(entry) = self.records().get(&name) {
            return Ok(entry.record.clone());
        }
        let record = OpenMpiModex.lookup(name)?;
        let is_final = is_on_network(&record) || self.has_tried_network(name);
        self.records().insert(name, Entry { record: record.clone(), is_final });
        Ok(record)
    }

    fn has_tried_network(&self, name: ProcessName) -> bool {
        self.spans_nodes && name.job == self.engine.record().name.job
    }

    /// For a peer that is out of reach, and that therefore does the same: joins the network, and
    /// returns the record that the peer has after joining.
    pub(crate) fn meet_on_network(&self, name: ProcessName) -> Result<Record> {
        if !self.has_tried_network(name) && !is_on_network(self.engine.record()) {
            self.republished.call_once(|| {
                if !self.spans_nodes {
                    self.join_network();
                }
                // Even if joining failed, so that the peer does not wait.
                let published = NameService.publish(self.engine.record());
                published.unwrap_or_else(|error| log::say(&error.to_string()));
            });
        }
        let was_final = self
            .records()
            .get_mut(&name)
            .is_none_or(|entry| std::mem::replace(&mut entry.is_final, true));
        if !was_final && is_on_network(self.engine.record()) {
            let record = NameService.lookup(name)?;
            self.records().insert(name, Entry { record, is_final: true });
        }
        self.record_of(name)
    }

    /// The report names the hosts of peers that have only sent. If there will be no modex to ask by
    /// then, this asks for them all.
    pub(crate) fn prepare_report(&self) {
        if version::MODEX_ENDS_FIRST && self.engine.settings().report() {
            let own = self.engine.record().name;
            let ranks = || (0..job_size()).map(|rank| ProcessName { rank, ..own });
            self.prepared_report.call_once(|| ranks().for_each(|name| _ = self.record_of(name)));
        }
    }

    /// Open MPI adds peers lazily, so one that has only sent may have no entry yet. Another job may
    /// have ended, and is not asked.
    pub(crate) fn host_of(&self, name: ProcessName) -> String {
        let can_ask =
            name.job == self.engine.record().name.job || self.records().contains_key(&name);
        let record = can_ask.then(|| self.record_of(name).ok()).flatten();
        record.map_or("host unknown".into(), |record| record.host)
    }
}
