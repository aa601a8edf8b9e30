//! The two ways to reach a PMI-1 server.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::RawFd;
use std::time::Duration;

use super::connection::Connection;
use super::{failed, inherited};
use crate::mpi::Mpi;
use crate::{Error, Result};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Endpoint {
    /// `PMI_FD`: a socket that is already connected.
    Inherited { fd: RawFd, rank: u32, size: u32 },
    /// `PMI_PORT`: a server that tells the process `id` its rank.
    Port { address: String, id: u32 },
}

/// A connection, and this process's place in the job.
pub(super) struct Opened {
    pub(super) connection: Connection,
    pub(super) rank: u32,
    pub(super) size: u32,
}

impl Endpoint {
    pub(super) fn open(&self, limit: Duration) -> Result<Opened> {
        if Mpi::state() == Mpi::Running {
            return Err(Error::Launcher(
                "MPI is already using the launcher's PMI-1 connection, which cannot be shared; \
                 join through an MPI communicator instead"
                    .into(),
            ));
        }
        match *self {
            Self::Inherited { fd, rank, size } => open_inherited(fd, rank, size, limit),
            Self::Port { ref address, id } => open_port(address, id, limit),
        }
    }
}

fn open_inherited(fd: RawFd, rank: u32, size: u32, limit: Duration) -> Result<Opened> {
    let socket = inherited::duplicate_socket(fd).map_err(|cause| {
        Error::Launcher(format!(
            "PMI_FD={fd} is not a connection to the launcher ({cause}); keep it open in wrapper \
             programs, or unset the PMI_* variables to run as a job of one"
        ))
    })?;
    Ok(Opened { connection: Connection::new(socket, limit), rank, size })
}

fn open_port(address: &str, id: u32, limit: Duration) -> Result<Opened> {
    let stream = dial(address, limit)
        .map_err(|cause| failed(format!("cannot be reached at PMI_PORT={address} ({cause})")))?;
    let mut connection = Connection::new(stream.into(), limit);
    connection.request(&format!("initack pmiid={id}"), "initack")?;
    let size = connection.receive("set")?.parse("size")?;
    let rank = connection.receive("set")?.parse("rank")?;
    let _debug_level = connection.receive("set")?;
    Ok(Opened { connection, rank, size })
}

fn dial(address: &str, limit: Duration) -> io::Result<TcpStream> {
    let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
    for candidate in address.to_socket_addrs()? {
        stream = stream.or_else(|_| TcpStream::connect_timeout(&candidate, limit));
    }
    stream
}
