//! Launchers that speak PMI-1: MPICH's Hydra and `srun --mpi=pmi2`.

mod connection;
mod endpoint;
mod inherited;
mod mapping;
mod reply;

use std::fmt::Display;
use std::time::Duration;

use self::connection::Connection;
pub(crate) use self::endpoint::Endpoint;
use self::endpoint::Opened;
use crate::environment::Environment;
use crate::name::job_id;
use crate::{Error, Launcher, Modex, ProcessName, Record, Result, watchdog};

/// Values are short and cannot be quoted, so bytes go in hexadecimal parts. This many keep a
/// request within the 1024 bytes that Slurm reads, whatever limit it announces.
const PART_LEN: usize = 256;
/// Ends the last part of a value.
const END: char = '.';

pub(crate) struct Pmi1 {
    /// `None` once finalized.
    connection: Option<Connection>,
    /// The name of the job's key-value space.
    space: String,
    name: ProcessName,
    size: u32,
    local_size: u32,
    /// What the keys of this exchange start with.
    prefix: &'static str,
    published: bool,
}

impl Pmi1 {
    pub(crate) const KIND: &str = "pmi-1";

    pub(crate) fn connect(endpoint: &Endpoint, request_limit: Duration) -> Result<Self> {
        let Opened { mut connection, rank, size } = endpoint.open(request_limit)?;
        if rank >= size {
            return Err(failed(format!("gave rank {rank} in a job of {size}")));
        }
        // Slurm accepts these items in this order only.
        let init = "init pmi_version=1 pmi_subversion=1";
        (connection.request(init, "response_to_init")?).require_success()?;
        let space: String = (connection.request("get_my_kvsname", "my_kvsname")?)
            .require_success()?
            .parse("kvsname")?;

        let mut pmi = Self {
            connection: Some(connection),
            name: ProcessName { job: job_id(space.as_bytes()), rank },
            space,
            size,
            local_size: 0,
            prefix: "bytelane",
            published: false,
        };
        let mapping = pmi.read(mapping::KEY)?.unwrap_or_default();
        // Hydra leaves out a mapping that is too long for one value.
        pmi.local_size = mapping::local_size(&mapping, rank, size)
            .map_or_else(|| Environment::PROCESS.hydra_local_size(), Ok)?;
        Ok(pmi)
    }

    pub(crate) fn start_watchdog(&mut self) -> Result<()> {
        (self.connection()?.hang_up_waiter().and_then(watchdog::start)).map_err(|cause| {
            Error::Launcher(format!(
                "cannot watch the PMI-1 launcher: {cause}; raise `ulimit -n` and `ulimit -u`"
            ))
        })
    }

    fn connection(&mut self) -> Result<&mut Connection> {
        self.connection.as_mut().ok_or(Error::Finalized)
    }

    fn part_key(&self, rank: u32, index: usize) -> String {
        format!("{}-{rank}-{index}", self.prefix)
    }

    fn write(&mut self, key: &str, value: &str) -> Result<()> {
        let request = format!("put kvsname={} key={key} value={value}", self.space);
        let reply = self.connection()?.request(&request, "put_result")?;
        reply.require_success().map(drop)
    }

    fn read(&mut self, key: &str) -> Result<Option<String>> {
        let request = format!("get kvsname={} key={key}", self.space);
        let reply = self.connection()?.request(&request, "get_result")?;
        reply.succeeded().then(|| reply.parse("value")).transpose()
    }
}

impl Modex for Pmi1 {
    fn name(&self) -> ProcessName {
        self.name
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.connection()?;
        if bytes.len() > Record::MAX_ENCODED_LEN {
            return Err(Error::TooLarge { len: bytes.len() });
        }
        if std::mem::replace(&mut self.published, true) {
            return Err(Error::AlreadyPublished);
        }
        let mut parts: Vec<String> = bytes.chunks(PART_LEN).map(hex::encode).collect();
        let last = parts.pop().unwrap_or_default();
        parts.push(format!("{last}{END}"));
        (parts.iter().enumerate())
            .try_for_each(|(index, part)| self.write(&self.part_key(self.name.rank, index), part))
    }

    fn get(&mut self, name: ProcessName) -> Result<Vec<u8>> {
        self.connection()?;
        if name.job != self.name.job {
            return Err(Error::NotPublished(name));
        }
        let mut digits = String::new();
        for index in 0..Record::MAX_ENCODED_LEN.div_ceil(PART_LEN) {
            let part = self.read(&self.part_key(name.rank, index))?;
            digits += &part.ok_or(Error::NotPublished(name))?;
            if let Some(digits) = digits.strip_suffix(END) {
                return hex::decode(digits).map_err(|_| Error::Malformed("it is not hexadecimal"));
            }
        }
        Err(Error::Malformed("it is longer than any record"))
    }
}

impl Launcher for Pmi1 {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn local_size(&self) -> u32 {
        self.local_size
    }

    fn fence(&mut self, timeout: Duration) -> Result<()> {
        self.connection()?.barrier(timeout)
    }

    fn start_over(&mut self) -> Result<()> {
        (self.prefix, self.published) = ("bytelane2", false);
        Ok(())
    }

    fn abort(&mut self, status: u8) {
        _ = self.connection().and_then(|it| it.send(&format!("abort exitcode={status}")));
    }

    fn finalize(&mut self) -> Result<()> {
        watchdog::disarm();
        if let Some(mut connection) = self.connection.take() {
            (connection.request("finalize", "finalize_ack")?).require_success()?;
        }
        Ok(())
    }
}

impl Drop for Pmi1 {
    fn drop(&mut self) {
        watchdog::disarm();
    }
}

fn failed(what_it_did: impl Display) -> Error {
    Error::Launcher(format!(
        "the PMI-1 launcher {what_it_did}; check its output for a rank that failed or left early"
    ))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::Shutdown;
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    const REPLIES: &str = "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0
cmd=my_kvsname kvsname=kvs_7_0
cmd=get_result rc=0 msg=success value=(vector,(0,2,2))
cmd=put_result rc=0 msg=success
cmd=barrier_out
cmd=get_result rc=0 value=6279
cmd=get_result rc=0 value=7465.
cmd=finalize_ack
";

    /// What rank 0 has published, according to a server that says `replies` and hangs up.
    fn exchange(replies: &[u8]) -> Result<Vec<u8>> {
        let (client, mut server) = UnixStream::pair().unwrap();
        server.write_all(replies).unwrap();
        server.shutdown(Shutdown::Write).unwrap();
        let endpoint = Endpoint::Inherited { fd: client.as_raw_fd(), rank: 1, size: 4 };
        let mut pmi = Pmi1::connect(&endpoint, Duration::from_secs(20))?;
        assert!((1..=4).contains(&pmi.local_size));
        pmi.put(b"lane")?;
        pmi.fence(Duration::from_secs(20))?;
        let published = pmi.get(ProcessName { rank: 0, ..pmi.name })?;
        pmi.finalize().map(|()| published)
    }

    #[test]
    fn fuzzed_replies_never_leave_a_rank_waiting() {
        assert_eq!(exchange(REPLIES.as_bytes()).unwrap(), b"byte");
        bytelane_tests::fuzz(3000, &[REPLIES], |replies| {
            assert!(!matches!(exchange(replies), Err(Error::Timeout { .. })));
        });
    }
}
