//! The process's socket, at which neighbours ask for its files and for any of its devices. Each call
//! gets one answer. A caller that is hung up on without one calls again.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use bytelane_modex::Cookie;
use rustix::io::Errno;

use super::packet::{self, Callee, Packet, Received};
use super::{Node, socket};
use crate::Result;
use crate::base::error::Doing;
use crate::base::stalls::StallReporter;
use crate::sys::fork::Uninherited;
use crate::sys::{Doorbell, Poller};

/// Connections that may wait for their hello at a time.
const MOST_SILENT: usize = 4;

/// Calls taken before the service thread's other work gets a turn.
const BATCH: usize = 16;

/// Readable when there is a call to [`answer`](Self::answer).
pub(crate) struct Listener {
    node: Arc<Node>,
    socket: Uninherited,
    /// Given up to turn a caller away when no other file descriptor is left.
    spare: Option<Doorbell>,
    /// The oldest first.
    silent: VecDeque<Uninherited>,
    poller: Poller,
    /// Since when the kernel has let no file be sent.
    held_up_since: Option<Instant>,
    stalls: Arc<StallReporter>,
}

impl Listener {
    pub(crate) fn new(node: Arc<Node>, stalls: Arc<StallReporter>) -> Result<Self> {
        let socket = node.contact.name.listen().doing("listen for local peers")?;
        let (spare, poller) = (Some(Doorbell::new()?), Poller::new()?);
        poller.add(&socket, 0)?;
        let (silent, held_up_since) = Default::default();
        Ok(Self { node, socket, spare, silent, poller, held_up_since, stalls })
    }

    /// `open` is given the index of each device that a peer with the cookie asks for.
    pub(crate) fn answer(&mut self, open: impl Fn(u16) -> Result<()>) {
        for socket in std::mem::take(&mut self.silent) {
            self.poller.remove(&socket);
            self.hear(socket, &open);
        }
        for _ in 0..BATCH {
            match socket::accept(&self.socket) {
                Ok(socket) => self.hear(socket, &open),
                Err(Errno::MFILE) => return self.turn_away(),
                Err(_) => return,
            }
        }
    }

    fn turn_away(&mut self) {
        self.spare = None;
        if let Ok(socket) = socket::accept(&self.socket) {
            refuse(&socket, "too many open files; raise `ulimit -n`".into());
        }
        self.spare = Doorbell::new().ok();
    }

    fn hear(&mut self, socket: Uninherited, open: impl Fn(u16) -> Result<()>) {
        let cookie = Cookie::from_bytes(self.node.contact.cookie);
        let outcome = match packet::receive(&socket) {
            Received::Nothing => return self.wait_for(socket),
            Received::Closed => return,
            Received::Packet(Packet::Hello(callee))
                if Cookie::from_bytes(callee.cookie) == cookie =>
            {
                let opened = open(callee.index.get());
                opened.and_then(|()| self.welcome(&socket, callee)).map_err(|why| why.to_string())
            }
            Received::Packet(_) => Err("the caller lacks the job's cookie".into()),
            Received::Bad(reason) => Err(reason),
        };
        outcome.unwrap_or_else(|reason| refuse(&socket, reason));
    }

    fn wait_for(&mut self, socket: Uninherited) {
        if self.silent.len() == MOST_SILENT {
            self.silent.pop_front().inspect(|oldest| self.poller.remove(oldest));
        }
        match self.poller.add(&socket, 0) {
            Ok(()) => self.silent.push_back(socket),
            Err(error) => refuse(&socket, error.to_string()),
        }
    }

    fn welcome(&mut self, socket: &Uninherited, callee: Callee) -> Result<()> {
        let files = (callee.wants_files != 0).then(|| self.node.files());
        match packet::send(socket, Packet::Welcome(files)) {
            // All processes of a user together may have only `ulimit -n` descriptors in flight.
            Err(Errno::TOOMANYREFS) => self.note_hold_up(),
            Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => self.held_up_since = None,
            Err(error) => return Err(error).doing("answer a local peer"),
        }
        Ok(())
    }

    fn note_hold_up(&mut self) {
        let waited = self.held_up_since.get_or_insert_with(Instant::now).elapsed();
        if self.stalls.limit().is_some_and(|limit| waited >= limit) {
            self.stalls.report(
                0,
                "local peers to connect, as this user's processes have too many file descriptors \
                 in flight; resume any that are stopped, or raise `ulimit -n`",
            );
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

fn refuse(socket: &Uninherited, reason: String) {
    tracing::warn!("refused a connection: {reason}");
    _ = packet::send(socket, Packet::Refusal(reason));
}
