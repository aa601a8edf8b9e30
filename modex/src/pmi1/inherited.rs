//! The socket that a launcher leaves open for its rank.

use std::ffi::c_int;
use std::io;
use std::os::fd::{FromRawFd, RawFd};

use libloading::os::unix::Library;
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

/// Whether an MPI library in this process has started, and so has taken the launcher's socket.
pub(super) fn taken_by_mpi() -> bool {
    type Initialized = unsafe extern "C" fn(*mut c_int) -> c_int;
    let mut initialized = 0;
    // SAFETY: the MPI standard fixes this signature, and allows the call at any time.
    unsafe {
        if let Ok(query) = Library::this().get::<Initialized>(b"MPI_Initialized") {
            query(&mut initialized);
        }
    }
    initialized != 0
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
