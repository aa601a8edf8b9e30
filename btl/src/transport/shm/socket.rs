//! Abstract Unix sockets. They leave no file behind, and a name resolves only within one kernel
//! and one network namespace, which is how a peer is known to be local.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::file_limit;
use crate::sys::fork::Uninherited;
use crate::sys::random;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// The number of its network namespace, and then random bytes, so that it is one process's alone.
#[derive(Clone, Copy)]
pub(super) struct SocketName(pub(super) [u8; 12]);

/// What the addresses of two processes on one node start with alike, if they can reach each other.
pub(crate) fn network_namespace_of(address: &[u8]) -> Option<&[u8]> {
    address.get(..4)
}

impl SocketName {
    pub(super) fn new() -> crate::Result<Self> {
        let namespace = rustix::fs::stat("/proc/self/ns/net").map_or(0, |file| file.st_ino as u32);
        let mut name: [u8; 12] = random()?;
        name[..4].copy_from_slice(&namespace.to_le_bytes());
        Ok(Self(name))
    }

    fn socket(self, kind: SocketType) -> Result<(Uninherited, SocketAddrUnix), Errno> {
        let digits: String = self.0.iter().map(|byte| format!("{byte:02x}")).collect();
        let address = SocketAddrUnix::new_abstract_name(format!("bytelane-{digits}").as_bytes())?;
        Ok((open(|| net::socket_with(AddressFamily::UNIX, kind, FLAGS, None))?, address))
    }

    pub(super) fn listen(self) -> Result<Uninherited, Errno> {
        let (socket, address) = self.socket(SocketType::SEQPACKET)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX)?;
        Ok(socket)
    }

    pub(super) fn dial(self) -> Result<Uninherited, Errno> {
        let (socket, address) = self.socket(SocketType::SEQPACKET)?;
        net::connect(&socket, &address)?;
        Ok(socket)
    }

    /// A socket that only shows that the name is here.
    pub(super) fn beacon(self) -> Result<Uninherited, Errno> {
        let (socket, address) = self.socket(SocketType::DGRAM)?;
        net::bind(&socket, &address)?;
        net::shutdown(&socket, net::Shutdown::Read)?;
        Ok(socket)
    }

    /// Looks for the beacon, without disturbing its owner.
    pub(super) fn find_beacon(self) -> Result<(), Errno> {
        let (socket, address) = self.socket(SocketType::DGRAM)?;
        net::connect(&socket, &address)
    }
}

pub(super) fn accept(listening: impl AsFd) -> Result<Uninherited, Errno> {
    open(|| net::accept_with(&listening, FLAGS))
}

fn open(socket: impl Fn() -> Result<OwnedFd, Errno>) -> Result<Uninherited, Errno> {
    Uninherited::new(|| file_limit::raising(socket).map(file_limit::renumber))
}

/// The process at the other end, in this process's namespaces.
pub(super) fn peer_credentials(socket: impl AsFd) -> std::io::Result<libc::ucred> {
    // rustix's wrapper cannot represent pid 0, which a process in another pid namespace has.
    let mut credentials = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    let (socket, out) = (socket.as_fd().as_raw_fd(), (&raw mut credentials).cast());
    // SAFETY: `out` is writable for `len` bytes.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut len) } {
        0 => Ok(credentials),
        _ => Err(std::io::Error::last_os_error()),
    }
}
