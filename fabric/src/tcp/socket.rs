//! A TCP socket that some other code in this process owns, and may close at any time.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;
use std::{fs, mem};

use crate::socket_name;

/// `TCP_LISTEN`, of the kernel's states.
const LISTENING: u8 = 10;

/// How it stood when it was looked at.
#[derive(Clone, Copy, Debug)]
pub(super) struct Socket {
    fd: RawFd,
    pub near: SocketAddr,
    /// None unless it is connected.
    pub peer: Option<SocketAddr>,
    pub is_listening: bool,
    /// Some connection waits to be accepted from it.
    pub has_callers: bool,
    pub has_received: bool,
    /// The peer's host has acknowledged all that was written.
    pub is_drained: bool,
    /// The kernel has tried again, and has had no acknowledgement since.
    pub is_retrying: bool,
    /// Since data last arrived.
    pub idle: Duration,
}

/// Visits this process's TCP sockets. True if it has no descriptor left.
pub(super) fn each(visit: impl FnMut(Socket)) -> bool {
    let open = fs::read_dir("/proc/self/fd");
    let is_out_of_files = open.as_ref().is_err_and(|it| it.raw_os_error() == Some(libc::EMFILE));
    // SAFETY: this only reads a limit.
    let all = is_out_of_files.then(|| 0..unsafe { libc::sysconf(libc::_SC_OPEN_MAX) } as RawFd);
    let listed = open.into_iter().flatten().flatten();
    let listed = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    listed.chain(all.into_iter().flatten()).filter_map(Socket::of).for_each(visit);
    is_out_of_files
}

type NameCall = unsafe extern "C" fn(RawFd, *mut libc::sockaddr, *mut libc::socklen_t) -> i32;

impl Socket {
    fn of(fd: RawFd) -> Option<Self> {
        // SAFETY: the structure is plain numbers, and the kernel writes no more than its size.
        let info = unsafe {
            let (mut info, mut len) = (mem::zeroed(), size_of::<libc::tcp_info>() as _);
            let place: *mut libc::tcp_info = &mut info;
            let status =
                libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, place.cast(), &mut len);
            (status == 0).then_some(info)?
        };
        let name = |call: NameCall| {
            let mut name = [0; size_of::<libc::sockaddr_in6>()];
            // SAFETY: the kernel writes no more than that length.
            let status = unsafe { call(fd, name.as_mut_ptr().cast(), &mut (name.len() as _)) };
            socket_name::parse(&name).filter(|_| status == 0)
        };
        Some(Self {
            fd,
            near: name(libc::getsockname)?,
            peer: name(libc::getpeername),
            is_listening: info.tcpi_state == LISTENING,
            // A listener reports the length of its queue in that field.
            has_callers: info.tcpi_state == LISTENING && info.tcpi_unacked > 0,
            has_received: info.tcpi_bytes_received > 0,
            is_drained: info.tcpi_unacked == 0 && info.tcpi_notsent_bytes == 0,
            is_retrying: info.tcpi_retransmits > 0 || info.tcpi_probes > 0,
            idle: Duration::from_millis(info.tcpi_last_data_recv.into()),
        })
    }

    /// Discards what is queued, and makes the owner's next call on it fail.
    pub fn reset(&self) {
        // SAFETY: it is only duplicated. Should it have been closed, that fails, or gives something
        // else that is left alone.
        let Ok(held) = unsafe { BorrowedFd::borrow_raw(self.fd) }.try_clone_to_owned() else {
            return;
        };
        let fd = held.as_raw_fd();
        if Self::of(fd).is_some_and(|now| (now.near, now.peer) == (self.near, self.peer)) {
            let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
            // SAFETY: the address has that size.
            unsafe {
                libc::connect(fd, &nowhere, size_of_val(&nowhere) as _);
                libc::shutdown(fd, libc::SHUT_RDWR);
            }
        }
    }

    pub fn close_on_exec(&self) {
        // SAFETY: this changes only a flag.
        unsafe { libc::fcntl(self.fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }

    /// Closes it, but keeps its number taken, since its owner still holds that.
    ///
    /// # Safety
    /// This must be the process's only thread.
    pub unsafe fn replace(&self) {
        // SAFETY: the number is free only between these calls, when nothing else can take it.
        unsafe {
            // This leaves room at the limit on files.
            libc::close(self.fd);
            let nothing = libc::eventfd(0, libc::EFD_CLOEXEC);
            if nothing != self.fd {
                libc::dup3(nothing, self.fd, libc::O_CLOEXEC);
                libc::close(nothing);
            }
        }
    }
}
