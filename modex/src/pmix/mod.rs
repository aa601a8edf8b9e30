//! Launchers that speak PMIx: Open MPI's `mpirun` and `srun --mpi=pmix`.

mod at_exit;
mod client;
mod sys;

use std::ffi::{CStr, c_int};
use std::fmt::Display;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use self::client::{Client, Outcome, Search, Value, WHOLE_JOB};
use crate::environment::Environment;
use crate::mpi::Mpi;
use crate::name::job_id;
use crate::{Error, Launcher, Modex, ProcessName, Result, watchdog};

const RECORD_KEY: &CStr = c"bytelane.record";
const SECOND_RECORD_KEY: &CStr = c"bytelane.record.2";

pub(crate) struct Pmix {
    /// `None` once finalized.
    client: Option<Client>,
    name: ProcessName,
    size: u32,
    local_ranks: Vec<u32>,
    request_limit: Duration,
    key: &'static CStr,
    published: bool,
    /// A fence that ran out of time, and that the next one resumes.
    open_fence: Option<Receiver<Outcome>>,
}

impl Pmix {
    pub(crate) const KIND: &str = "pmix";

    pub(crate) fn connect(request_limit: Duration) -> Result<Self> {
        let client = Client::init(sys::library()?).map_err(|cause| {
            Error::Launcher(format!(
                "cannot reach the PMIx launcher: {cause}; check that the process uses the \
                 launcher's own libpmix, or unset PMIX_NAMESPACE to run as a job of one"
            ))
        })?;
        // Open MPI 4's namespaces differ in only 16 bits, so its random key is mixed in.
        let mut identity = client.namespace();
        identity.extend(Environment::PROCESS.mpirun_key().unwrap_or_default().bytes());

        // Built first, so that a failure below still finalizes.
        let mut pmix = Self {
            name: ProcessName { job: job_id(&identity), rank: client.rank() },
            client: Some(client),
            size: 0,
            local_ranks: Vec::new(),
            request_limit,
            key: RECORD_KEY,
            published: false,
            open_fence: None,
        };
        pmix.size = pmix.job_fact(sys::PMIX_JOB_SIZE, |value| match value {
            Value::U32(size) => Some(size),
            _ => None,
        })?;
        pmix.local_ranks = pmix.job_fact(sys::PMIX_LOCAL_PEERS, |value| match value {
            Value::Text(list) => list.split(',').map(|rank| rank.parse().ok()).collect(),
            _ => None,
        })?;
        pmix.answer("watch the launcher", pmix.client()?.watch_server())?;
        Ok(pmix)
    }

    fn client(&self) -> Result<&Client> {
        self.client.as_ref().ok_or(Error::Finalized)
    }

    fn job_fact<T>(&self, key: &'static CStr, parse: fn(Value) -> Option<T>) -> Result<T> {
        let action = format!("read {key:?}");
        let value = self.answer(&action, self.client()?.get(WHOLE_JOB, key, Search::ThisNode))?;
        parse(value).ok_or_else(|| failed(&action, "the value has an unexpected form"))
    }

    fn answer(&self, action: &str, reply: Receiver<Outcome>) -> Result<Value> {
        (reply.recv_timeout(self.request_limit))
            .map_err(|_| failed(action, self.no_answer()))?
            .map_err(|cause| failed(action, cause))
    }

    /// A value that the launcher need not have stored.
    fn optional(&self, rank: u32, key: &'static CStr) -> Option<String> {
        let reply = self.client().ok()?.get(rank, key, Search::ThisNode);
        match reply.recv_timeout(self.request_limit).ok()?.ok()? {
            Value::Text(text) => Some(text),
            Value::U32(number) => Some(number.to_string()),
            Value::Size(number) => Some(number.to_string()),
            Value::Bytes(_) | Value::Other => None,
        }
    }

    fn no_answer(&self) -> String {
        format!("no answer came within {:?}", self.request_limit)
    }

    /// The ranks on this node that lag behind this one, having published nothing. Asking about
    /// other nodes too would have every rank query every other, just as the job is failing.
    fn silent_neighbours(&self) -> Vec<u32> {
        const PROBE_LIMIT: Duration = Duration::from_secs(1);
        let (Ok(client), true) = (self.client(), self.published) else {
            return Vec::new();
        };
        let start = Instant::now();
        let is_silent = |&rank: &u32| {
            let reply = client.get(rank, self.key, Search::ThisNode);
            let outcome = reply.recv_timeout(PROBE_LIMIT.saturating_sub(start.elapsed()));
            matches!(outcome, Ok(Err(failure)) if failure.status == sys::PMIX_ERR_NOT_FOUND)
        };
        self.local_ranks.iter().copied().filter(is_silent).collect()
    }
}

impl Modex for Pmix {
    fn name(&self) -> ProcessName {
        self.name
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        let client = self.client()?;
        if self.published {
            return Err(Error::AlreadyPublished);
        }
        (client.publish(self.key, bytes)).map_err(|cause| failed("publish an address", cause))?;
        self.published = true;
        Ok(())
    }

    fn get(&mut self, name: ProcessName) -> Result<Vec<u8>> {
        let client = self.client()?;
        if name.job != self.name.job || name.rank >= self.size {
            return Err(Error::NotPublished(name));
        }
        // This node's server already has all that its ranks put, so there is nothing to wait for.
        let search = if self.local_ranks.contains(&name.rank) {
            Search::ThisNode
        } else {
            let seconds = self.request_limit.as_secs().saturating_add(1);
            Search::Everywhere {
                // To PMIx, zero is no limit.
                seconds: c_int::try_from(seconds).unwrap_or(0),
            }
        };
        let action = format!("fetch the address of {name}");
        let reply = client.get(name.rank, self.key, search);
        match reply.recv_timeout(self.request_limit) {
            Ok(Ok(Value::Bytes(bytes))) => Ok(bytes),
            Ok(Ok(_)) => Err(Error::Malformed("it is not a byte string")),
            Ok(Err(failure)) if failure.status == sys::PMIX_ERR_NOT_FOUND => {
                Err(Error::NotPublished(name))
            }
            Ok(Err(failure)) => Err(failed(&action, failure)),
            Err(_) => Err(failed(&action, self.no_answer())),
        }
    }
}

impl Launcher for Pmix {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn local_size(&self) -> u32 {
        self.local_ranks.len() as u32
    }

    fn local_rank(&self) -> Option<u32> {
        self.local_ranks.iter().position(|&rank| rank == self.name.rank).map(|at| at as u32)
    }

    fn job_value(&self, key: &'static CStr) -> Option<String> {
        self.optional(WHOLE_JOB, key)
    }

    fn localities(&self) -> Option<Vec<String>> {
        self.local_ranks
            .iter()
            .map(|&rank| self.optional(rank, sys::PMIX_LOCALITY_STRING))
            .collect()
    }

    fn fence(&mut self, timeout: Duration) -> Result<()> {
        let fence = match self.open_fence.take() {
            Some(fence) => fence,
            None => self.client()?.fence(),
        };
        let Ok(outcome) = fence.recv_timeout(timeout) else {
            self.open_fence = Some(fence);
            return Err(Error::Timeout { limit: timeout, missing: self.silent_neighbours() });
        };
        (outcome.map(drop)).map_err(|cause| failed("wait for the other ranks", cause))
    }

    fn start_over(&mut self) -> Result<()> {
        (self.key, self.published) = (SECOND_RECORD_KEY, false);
        Ok(())
    }

    fn abort(&mut self, status: u8) {
        self.client.iter().for_each(|client| client.abort(status));
    }

    fn finalize(&mut self) -> Result<()> {
        watchdog::disarm();
        self.open_fence = None;
        match self.client.take() {
            // A launcher takes no second connection, so this one must last for `MPI_Init`.
            Some(client) if Mpi::state() == Mpi::NotStarted => at_exit::finalize(client),
            Some(client) => client.finalize().map_err(|cause| failed("leave the job", cause))?,
            None => {}
        }
        Ok(())
    }
}

impl Drop for Pmix {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let _ = self.finalize();
        }
    }
}

fn failed(action: &str, cause: impl Display) -> Error {
    Error::Launcher(format!(
        "PMIx could not {action}: {cause}; check the launcher's output for a rank that failed, \
         left early or does not use bytelane"
    ))
}
