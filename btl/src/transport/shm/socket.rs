//! Abstract Unix sockets. They leave no file behind, and a name resolves only within one kernel
//! and one network namespace, which is how a peer is known to be local.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

pub(super) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Random, so that it is one process's alone.
#[derive(Clone, Copy)]
pub(super) struct SocketName(pub(super) [u8; 12]);

impl SocketName {
    fn socket(self, kind: SocketType) -> Result<(OwnedFd, SocketAddrUnix), Errno> {
        let digits: String = self.0.iter().map(|byte| format!("{byte:02x}")).collect();
        let address = SocketAddrUnix::new_abstract_name(format!("bytelane-{digits}").as_bytes())?;
        Ok((net::socket_with(AddressFamily::UNIX, kind, FLAGS, None)?, address))
    }

    pub(super) fn listen(self) -> Result<OwnedFd, Errno> {
        let (socket, address) = self.socket(SocketType::SEQPACKET)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX)?;
        Ok(socket)
    }

    pub(super) fn dial(self) -> Result<OwnedFd, Errno> {
        let (socket, address) = self.socket(SocketType::SEQPACKET)?;
        net::connect(&socket, &address)?;
        Ok(socket)
    }

    /// A socket that only shows that the name is here.
    pub(super) fn beacon(self) -> Result<OwnedFd, Errno> {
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
