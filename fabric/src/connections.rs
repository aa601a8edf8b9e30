//! Breaks the TCP connections to a peer that has fallen silent.
//!
//! No TCP provider can cancel a write or a read, or drop one peer. Yet while the connection stands,
//! they never end, and the peer can resume its own in memory that has been released since.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;
use std::{fs, mem};

use crate::{Endpoint, provider, socket_name};

impl Endpoint {
    /// Resets the connections with the endpoint called `name`, if nothing has arrived on them for
    /// `silence`. Their operations then fail. A NIC gives up by itself, so there this does nothing.
    ///
    /// Only its address tells who opened a connection, so those that others on the peer's host have
    /// opened are reset too, if they are as silent. The provider reopens them when it needs them.
    pub fn disconnect_silent(&self, name: &[u8], silence: Duration) {
        let own = self.name().ok().as_deref().and_then(socket_name::parse);
        let (Some(own), Some(far)) = (own, socket_name::parse(name)) else { return };
        if !provider::is_software(self.domain.offer().provider()) {
            return;
        }
        let is_meant = |fd| {
            Connection::of(fd).is_some_and(|Connection { near, peer, idle }| {
                idle >= silence && (peer == far || (near == own && peer.ip() == far.ip()))
            })
        };
        let open = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let numbers = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        for fd in numbers.filter(|&fd| is_meant(fd)) {
            // SAFETY: it is only duplicated. Should it have been closed, that fails, or gives
            // something else that is left alone.
            let held = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
            held.iter().map(AsRawFd::as_raw_fd).filter(|&fd| is_meant(fd)).for_each(reset);
        }
    }
}

struct Connection {
    near: SocketAddr,
    peer: SocketAddr,
    /// Since data last arrived.
    idle: Duration,
}

type NameCall = unsafe extern "C" fn(RawFd, *mut libc::sockaddr, *mut libc::socklen_t) -> i32;

impl Connection {
    fn of(fd: RawFd) -> Option<Self> {
        let name = |call: NameCall| {
            let mut name = [0; size_of::<libc::sockaddr_in6>()];
            // SAFETY: the kernel writes no more than that length.
            let status = unsafe { call(fd, name.as_mut_ptr().cast(), &mut (name.len() as _)) };
            socket_name::parse(&name).filter(|_| status == 0)
        };
        let (near, peer) = (name(libc::getsockname)?, name(libc::getpeername)?);
        // SAFETY: the structure is plain numbers, and the kernel writes no more than its size.
        let info = unsafe {
            let (mut info, mut len) = (mem::zeroed(), size_of::<libc::tcp_info>() as _);
            let place: *mut libc::tcp_info = &mut info;
            let status =
                libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, place.cast(), &mut len);
            (status == 0).then_some(info)?
        };
        Some(Self { near, peer, idle: Duration::from_millis(info.tcpi_last_data_recv.into()) })
    }
}

/// Connecting to nowhere discards what is queued, and the shutdown makes the provider look.
fn reset(socket: RawFd) {
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
    // SAFETY: the address has that size.
    unsafe {
        libc::connect(socket, &nowhere, size_of_val(&nowhere) as _);
        libc::shutdown(socket, libc::SHUT_RDWR);
    }
}
