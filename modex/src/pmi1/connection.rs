//! Requests and replies on a PMI-1 socket, each within a time limit.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::failed;
use super::reply::Reply;
use crate::{Error, Result};

const LONGEST_REPLY: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Barrier {
    Outside,
    Waiting,
    /// The release came while a request awaited its reply.
    Released,
}

pub(super) struct Connection {
    reader: BufReader<Socket>,
    /// The start of a line that a time limit interrupted.
    line: Vec<u8>,
    request_limit: Duration,
    barrier: Barrier,
    /// Set once a reply is lost, since the next reply could then be taken for another's.
    broken: Option<Error>,
}

impl Connection {
    pub(super) fn new(socket: Socket, request_limit: Duration) -> Self {
        Self {
            reader: BufReader::new(socket),
            line: Vec::new(),
            request_limit,
            barrier: Barrier::Outside,
            broken: None,
        }
    }

    /// Sends `cmd={request}` and returns the reply, which must be an `expected`.
    pub(super) fn request(&mut self, request: &str, expected: &str) -> Result<Reply> {
        self.send(request)?;
        self.receive(expected)
    }

    pub(super) fn receive(&mut self, expected: &str) -> Result<Reply> {
        (self.next_reply())
            .and_then(|reply| reply.require_command(expected))
            .inspect_err(|error| self.broken = Some(error.clone()))
    }

    /// Enters the barrier, or resumes one that ran out of time, and waits for its release.
    pub(super) fn barrier(&mut self, limit: Duration) -> Result<()> {
        if self.barrier == Barrier::Outside {
            self.send("barrier_in")?;
            self.barrier = Barrier::Waiting;
        }
        if self.barrier == Barrier::Waiting {
            let missing = Vec::new();
            let reply = (self.read_line(limit)?).ok_or(Error::Timeout { limit, missing })?;
            reply.require_command("barrier_out")?.require_success()?;
        }
        self.barrier = Barrier::Outside;
        Ok(())
    }

    /// A function that returns once the server has closed its end. It reads nothing.
    pub(super) fn hang_up_waiter(&self) -> io::Result<impl FnOnce() + Send + use<>> {
        let socket = self.reader.get_ref().try_clone()?;
        Ok(move || {
            let (fd, events) = (socket.as_raw_fd(), libc::POLLRDHUP);
            // SAFETY: the list has one entry.
            while unsafe { libc::poll(&mut libc::pollfd { fd, events, revents: 0 }, 1, -1) } < 1 {}
        })
    }

    pub(super) fn send(&mut self, request: &str) -> Result<()> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        // Slurm takes a request from one read, so the line goes out in one write.
        let line = format!("cmd={request}\n");
        let socket = self.reader.get_ref();
        match socket.send_with_flags(line.as_bytes(), libc::MSG_NOSIGNAL) {
            Ok(sent) if sent == line.len() => Ok(()),
            Ok(_) => Err(lost(ErrorKind::WriteZero.into())),
            Err(cause) => Err(lost(cause)),
        }
    }

    fn next_reply(&mut self) -> Result<Reply> {
        let limit = self.request_limit;
        loop {
            let reply = (self.read_line(limit)?)
                .ok_or_else(|| failed(format!("did not answer within {limit:?}")))?;
            if self.barrier != Barrier::Waiting || !reply.is("barrier_out") {
                return Ok(reply);
            }
            reply.require_success()?;
            self.barrier = Barrier::Released;
        }
    }

    /// The next line, or `None` if it is not complete within `limit`.
    fn read_line(&mut self, limit: Duration) -> Result<Option<Reply>> {
        let start = Instant::now();
        while !self.line.ends_with(b"\n") {
            if self.line.len() > LONGEST_REPLY {
                return Err(failed("sent an overlong line"));
            }
            match self.read_some(limit.saturating_sub(start.elapsed())) {
                Ok(()) => {}
                Err(cause) => match cause.kind() {
                    ErrorKind::WouldBlock | ErrorKind::Interrupted if start.elapsed() < limit => {}
                    ErrorKind::WouldBlock | ErrorKind::Interrupted => return Ok(None),
                    _ => return Err(lost(cause)),
                },
            }
        }
        Ok(Some(Reply::new(&std::mem::take(&mut self.line))))
    }

    /// Extends the line with at most one read, so that a signal cannot restart the time limit.
    fn read_some(&mut self, limit: Duration) -> io::Result<()> {
        // To a socket, zero is no limit.
        let limit = limit.max(Duration::from_millis(1));
        self.reader.get_ref().set_read_timeout(Some(limit))?;
        let buffered = self.reader.fill_buf()?.len() as u64;
        let mut buffer = self.reader.by_ref().take(buffered);
        match buffer.read_until(b'\n', &mut self.line)? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}

fn lost(cause: io::Error) -> Error {
    failed(format!("is no longer connected ({cause})"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::Shutdown;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    const LIMIT: Duration = Duration::from_millis(20);

    fn connect() -> (Connection, UnixStream) {
        let (client, server) = UnixStream::pair().unwrap();
        (Connection::new(OwnedFd::from(client).into(), LIMIT), server)
    }

    fn failure_after(server_output: &[u8]) -> String {
        let (mut connection, mut server) = connect();
        server.write_all(server_output).unwrap();
        server.shutdown(Shutdown::Write).unwrap();
        let error = connection.request("get_maxes", "maxes").unwrap_err();
        error.to_string()
    }

    #[test]
    fn a_faulty_server_gives_an_error() {
        assert!(failure_after(b"").contains("no longer connected"));
        assert!(failure_after(b"cmd=max").contains("no longer connected"));
        assert!(failure_after(b"\xff\x00\n").contains("in place of maxes"));
        assert!(failure_after(&[b'x'; 5000]).contains("overlong"));
    }

    #[test]
    fn a_late_reply_is_not_taken_for_the_next() {
        let (mut connection, mut server) = connect();
        let error = connection.request("get key=a", "get_result").unwrap_err();
        assert!(error.to_string().contains("did not answer"), "{error}");
        server.write_all(b"cmd=get_result value=a\n").unwrap();
        let next = connection.request("get key=b", "get_result");
        assert_eq!(next.unwrap_err(), error);
    }

    #[test]
    fn a_barrier_resumes_across_a_split_line_and_another_request() {
        let (mut connection, mut server) = connect();
        server.write_all(b"cmd=barri").unwrap();
        let early = connection.barrier(LIMIT);
        assert!(matches!(early, Err(Error::Timeout { .. })));

        server.write_all(b"er_out\ncmd=maxes\n").unwrap();
        connection.request("get_maxes", "maxes").unwrap();
        connection.barrier(LIMIT).unwrap();

        drop(connection);
        let requests = io::read_to_string(server).unwrap();
        assert_eq!(requests, "cmd=barrier_in\ncmd=get_maxes\n");
    }
}
