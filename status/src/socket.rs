//! Each rank's local socket, and what is asked on it. Both ends must belong to one user.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Ranks, State, cbor};

/// It is followed by the job's id and the rank. Another release's requests may differ.
const PREFIX: &str = concat!("bytelane-status-", env!("CARGO_PKG_VERSION"), "/");

const BACKLOG: i32 = 64;

/// Far more than the snapshots of any job take.
const LONGEST_TEXT: u64 = 1 << 30;

/// It travels as CBOR, as does its reply.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// For its `Identity`.
    Identity,
    /// For its `Snapshot`, with the balance of its messages with these ranks.
    Snapshot(Ranks),
    /// For those of `ranks`, as far as they come within so long.
    Gather { ranks: Ranks, suspects: Ranks, limit: Duration },
    /// For the job's `Status`.
    Status,
    /// A wait has stood still. The receiver looks into it if it `is_last`, and otherwise passes that on.
    Stalled { is_last: bool },
}

fn address(job: u64, rank: u32) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("{PREFIX}{job:x}/{rank}").as_bytes())?)
}

fn new_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?)
}

/// A rank's socket, whose connections are for [`Monitor::serve`](crate::Monitor::serve). It never blocks.
pub fn listen(job: u64, rank: u32) -> io::Result<OwnedFd> {
    let socket = new_socket()?;
    net::bind(&socket, &address(job, rank)?)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// The job and rank of each socket in this network namespace, whoever's it is.
pub(crate) fn list() -> io::Result<Vec<(u64, u32)>> {
    let parse = |line: &str| {
        let (job, rank) = line.split_once(&format!(" @{PREFIX}"))?.1.split_once('/')?;
        Some((u64::from_str_radix(job, 16).ok()?, rank.parse().ok()?))
    };
    Ok(String::from_utf8_lossy(&fs::read("/proc/net/unix")?).lines().filter_map(parse).collect())
}

/// One request and its reply, from either end.
pub(crate) struct Call(UnixStream);

impl Call {
    /// Fails unless the other end is this user's.
    pub(crate) fn new(socket: OwnedFd) -> io::Result<Self> {
        if peer(&socket)?.uid != rustix::process::geteuid().as_raw() {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let stream = UnixStream::from(socket);
        stream.set_nonblocking(false).map(|()| Self(stream))
    }

    fn connect(job: u64, rank: u32) -> io::Result<Self> {
        let socket = new_socket()?;
        net::connect(&socket, &address(job, rank)?)?;
        Self::new(socket)
    }

    /// The kernel tells it even of a rank that is stopped.
    pub(crate) fn pid_of(job: u64, rank: u32) -> io::Result<u32> {
        Ok(peer(&Self::connect(job, rank)?.0)?.pid as u32)
    }

    /// The error is `Gone` if the rank is not on this node.
    pub(crate) fn start(job: u64, rank: u32, request: &Request) -> Result<Self, State> {
        let call = Self::connect(job, rank).map_err(|error| match error.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::PermissionDenied => State::Gone,
            _ => State::Stopped,
        })?;
        if call.is_stopped() {
            return Err(State::Stopped);
        }
        call.say(&cbor::encode(request)).map_err(|_| State::Gone)?;
        Ok(call)
    }

    /// It saves waiting for an answer that will not come.
    fn is_stopped(&self) -> bool {
        let facts = peer(&self.0)
            .and_then(|peer| fs::read(format!("/proc/{}/stat", peer.pid)))
            .unwrap_or_default();
        let after_name = facts.rsplit(|&byte| byte == b')').next().unwrap_or_default();
        after_name.starts_with(b" T")
    }

    /// It is all that this end says.
    pub(crate) fn say(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.set_write_timeout(Some(Duration::from_secs(5)))?;
        Write::write_all(&mut &*self, bytes)?;
        self.0.shutdown(Shutdown::Write)
    }

    pub(crate) fn read(&self, deadline: Instant) -> io::Result<Vec<u8>> {
        let left = deadline.saturating_duration_since(Instant::now());
        self.0.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        let mut bytes = Vec::new();
        (&self.0).take(LONGEST_TEXT).read_to_end(&mut bytes).map(|_| bytes)
    }

    /// A rank that hangs up is ending.
    pub(crate) fn finish<T: DeserializeOwned>(self, deadline: Instant) -> Result<T, State> {
        match self.read(deadline) {
            Ok(bytes) => cbor::decode(&bytes).ok_or(State::Gone),
            Err(error) if error.kind() == ErrorKind::ConnectionReset => Err(State::Gone),
            Err(_) => Err(State::Stopped),
        }
    }
}

/// A C program would die of SIGPIPE.
impl Write for &Call {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(net::send(&self.0, bytes, SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// rustix's form of it cannot hold the pid 0, which a process in another namespace has.
fn peer(socket: &impl std::os::fd::AsRawFd) -> io::Result<libc::ucred> {
    let (mut peer, mut len) =
        (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as _);
    let place = (&raw mut peer).cast();
    // SAFETY: the kernel writes at most `len` bytes.
    match unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len)
    } {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}
