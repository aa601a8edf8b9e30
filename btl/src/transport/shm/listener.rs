//! The process's socket, at which local peers ask for any of its devices.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use bytelane_modex::Cookie;
use rustix::io::Errno;

use super::packet::{self, Introduction, Packet, Received};
use super::socket::{self, SocketName};
use crate::Result;
use crate::base::error::Doing;
use crate::sys::fork::Uninherited;
use crate::sys::{Doorbell, Poller};

const LISTENING: u64 = u64::MAX;

pub(crate) struct Listener {
    name: SocketName,
    cookie: Cookie,
    socket: Uninherited,
    _beacon: Uninherited,
    /// Given up to turn a caller away when no other file descriptor is left.
    spare: Option<Doorbell>,
    /// Connections whose hello has yet to come.
    silent: HashMap<u64, Uninherited>,
    poller: Poller,
}

/// A peer that has shown the cookie.
pub(crate) struct Caller {
    /// The index of the device that it wants.
    pub(crate) device: u16,
    pub(super) socket: Uninherited,
    pub(super) introduction: Introduction<OwnedFd>,
}

impl Caller {
    pub(crate) fn refuse(self, reason: impl ToString) {
        refuse(&self.socket, reason.to_string());
    }
}

impl Listener {
    pub(crate) fn new(cookie: Cookie) -> Result<Self> {
        let action = "listen for local peers";
        let name = SocketName::new()?;
        let socket = name.listen().doing(action)?;
        let beacon = name.beacon().doing(action)?;
        let spare = Some(Doorbell::new()?);
        let poller = Poller::new()?;
        poller.add(&socket, LISTENING)?;
        Ok(Self { name, cookie, socket, _beacon: beacon, spare, silent: HashMap::new(), poller })
    }

    pub(crate) fn address(&self) -> Vec<u8> {
        self.name.0.to_vec()
    }

    /// Those who are waiting to be let in.
    pub(crate) fn callers(&mut self) -> Vec<Caller> {
        let mut callers = Vec::new();
        for token in self.poller.ready() {
            match token {
                LISTENING => self.accept(),
                _ => callers.extend(self.hear(token)),
            }
        }
        callers
    }

    fn accept(&mut self) {
        loop {
            match socket::accept(&self.socket) {
                Ok(socket) => {
                    let token = socket.as_fd().as_raw_fd() as u64;
                    match self.poller.add(&socket, token) {
                        Ok(()) => _ = self.silent.insert(token, socket),
                        Err(error) => refuse(&socket, error.to_string()),
                    }
                }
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

    fn hear(&mut self, token: u64) -> Option<Caller> {
        let received = packet::receive(self.silent.get(&token)?);
        if matches!(received, Received::Nothing) {
            return None;
        }
        let socket = self.silent.remove(&token)?;
        self.poller.remove(&socket);
        match received {
            Received::Packet(Packet::Hello(callee, introduction))
                if Cookie::from_bytes(callee.cookie) == self.cookie =>
            {
                return Some(Caller { device: callee.index.get(), socket, introduction });
            }
            Received::Packet(_) => refuse(&socket, "the caller lacks the job's cookie".into()),
            Received::Bad(reason) => refuse(&socket, reason),
            Received::Nothing | Received::Closed => {}
        }
        None
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

fn refuse(socket: &Uninherited, reason: String) {
    tracing::warn!("refused a connection: {reason}");
    _ = packet::send(socket, &Packet::Refusal(reason));
}
