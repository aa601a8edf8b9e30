//! A connection that carries nothing, and shows whether a peer's process exists.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};

/// A probe fails once the host has not answered for this long, before it has connected or after.
const PATIENCE: Duration = Duration::from_secs(4);
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(1)).with_interval(Duration::from_secs(1));

/// What a [`Probe`] has found so far.
#[derive(Debug)]
pub enum Answer {
    /// The host has not answered yet.
    Pending,
    /// The process exists, though it may be stopped, and its host still answers.
    Connected,
    /// The process has closed the connection, or has ended since. The next call will show which.
    Closed,
    /// The host answers, and nothing listens there.
    Refused,
    /// The attempt failed, which says nothing of the process.
    Failed(io::Error),
}

/// A connection to a peer's listening port. It never blocks. Once made it is kept, since a stopped
/// process's queue has room for only so many.
#[derive(Debug, Default)]
pub struct Probe(Option<Socket>);

impl Probe {
    /// Connects from the address of `near`, unless an earlier call's connection stands.
    pub fn poll(&mut self, near: SocketAddr, far: SocketAddr) -> Answer {
        let socket = self.0.take().map_or_else(|| connect(near, far), Ok).and_then(|socket| {
            match socket.peek(&mut [MaybeUninit::uninit()]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(socket),
                Err(error) => Err(error),
                Ok(_) => Err(ErrorKind::ConnectionReset.into()),
            }
        });
        match socket.map(|socket| self.0.insert(socket).peer_addr().is_ok()) {
            Ok(true) => Answer::Connected,
            Ok(false) => Answer::Pending,
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => Answer::Refused,
            Err(error) if error.kind() == ErrorKind::ConnectionReset => Answer::Closed,
            Err(error) => Answer::Failed(error),
        }
    }
}

fn connect(near: SocketAddr, far: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(far), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    socket.set_tcp_user_timeout(Some(PATIENCE))?;
    // Closing then leaves nothing in either kernel.
    socket.set_linger(Some(Duration::ZERO))?;
    socket.bind(&SocketAddr::new(near.ip(), 0).into())?;
    match socket.connect(&far.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

/// Answers probes for an RDMA endpoint, at the TCP port with the same number. It reads nothing.
#[derive(Debug)]
pub struct Listener(TcpListener);

impl Listener {
    /// Fails if another socket has that port.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.bind(&address.into())?;
        socket.listen(i32::MAX)?;
        Ok(Self(socket.into()))
    }

    /// Closes the probes that have come, which would otherwise fill its queue.
    pub fn drain(&self) {
        const MOST: usize = 4096;
        self.0.incoming().take(MOST).map_while(Result::ok).for_each(drop);
    }
}
