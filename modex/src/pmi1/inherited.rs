//! The socket that a launcher leaves open for its rank.

use std::io;
use std::os::fd::{FromRawFd, RawFd};

use socket2::Socket;

/// Duplicates `fd` and checks that it is a connected socket.
///
/// The original stays open: the number comes from the environment, so it may be someone else's.
pub(super) fn duplicate_socket(fd: RawFd) -> io::Result<Socket> {
    // SAFETY: this touches no memory, and fails if `fd` is not open.
    let copy = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) };
    if copy < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: `copy` is open, and nothing else owns it.
    let socket = unsafe { Socket::from_raw_fd(copy) };
    socket.peer_addr()?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn only_a_socket_is_accepted() {
        let file = std::fs::File::open("/dev/null").unwrap();
        assert!(duplicate_socket(file.as_raw_fd()).is_err());
        assert!(file.metadata().is_ok());
        assert!(duplicate_socket(-1).is_err());
    }
}
