//! The service thread's calls to neighbours, for their files or to have a device opened.
//!
//! Each takes a descriptor until it is answered, so only a few are made at a time. One that waits
//! long, as for a stopped neighbour, makes way and is made again later.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::geteuid;

use super::packet::{self, Callee, Packet, Received};
use super::socket::peer_credentials;
use super::{Neighbour, Node};
use crate::base::error::Doing;
use crate::sys::Poller;
use crate::sys::fork::Uninherited;
use crate::{DeviceName, Error, Result};

const AT_ONCE: usize = 4;
const PATIENCE: Duration = Duration::from_millis(250);

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(64);

struct Request {
    neighbour: Arc<Neighbour>,
    device: DeviceName,
    /// When to call, or when to give up on the call.
    due: Instant,
    pause: Duration,
}

impl Request {
    fn lost(&self, reason: impl ToString) -> Error {
        Error::PeerLost { peer: self.device, reason: reason.to_string() }
    }

    /// None if the neighbour takes no call just now.
    fn call(&self) -> Result<Option<Call>> {
        let socket = match self.neighbour.contact.name.dial() {
            Err(Errno::AGAIN | Errno::CONNREFUSED) => return Ok(None),
            socket => socket.doing("call a local peer")?,
        };
        // Once the peer has exited, anyone could take its socket's name.
        let peer = peer_credentials(&socket).doing("identify a peer")?;
        if peer.uid != geteuid().as_raw() {
            return Err(self.lost("it runs as another user, so memory cannot be shared"));
        }
        let callee = Callee {
            index: self.device.index.into(),
            cookie: self.neighbour.contact.cookie,
            wants_files: self.neighbour.memory().is_none().into(),
        };
        match packet::send(&socket, Packet::Hello(callee)) {
            // If the peer has hung up already, the socket will tell why.
            Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => {
                Ok(Some(Call { socket, pid: peer.pid }))
            }
            Err(error) => Err(error).doing("greet a local peer"),
        }
    }

    /// Takes the answer that has come. False if there was none before the neighbour hung up.
    fn hear(&self, call: &Call, answer: Received) -> Result<bool> {
        match answer {
            Received::Nothing | Received::Closed => Ok(false),
            Received::Packet(Packet::Welcome(None)) => Ok(true),
            Received::Packet(Packet::Welcome(Some(files))) => {
                self.neighbour.take_files(files, call.pid).map(|()| true)
            }
            Received::Packet(Packet::Refusal(why)) => Err(self.lost(format!("it refused: {why}"))),
            Received::Packet(Packet::Hello(_)) => Err(self.lost("it answered with a call")),
            Received::Bad(reason) => Err(self.lost(reason)),
        }
    }
}

struct Call {
    socket: Uninherited,
    pid: libc::pid_t,
}

/// Readable when a call has been answered.
pub(crate) struct Calls {
    waiting: VecDeque<Request>,
    open: Vec<(Request, Call)>,
    poller: Poller,
}

impl Calls {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { waiting: VecDeque::new(), open: Vec::new(), poller: Poller::new()? })
    }

    /// When to [`advance`](Self::advance) even if no answer has come.
    pub(crate) fn next_due(&self) -> Option<Instant> {
        match self.open.len() < AT_ONCE || self.waiting.is_empty() {
            true => self.waiting.iter().map(|request| request.due).min(),
            false => self.open.iter().map(|(request, _)| request.due).min(),
        }
    }

    /// True if the devices must review their links.
    pub(crate) fn advance(&mut self, node: &Node) -> bool {
        let (now, pause) = (Instant::now(), SHORTEST_PAUSE);
        let request = |(neighbour, device)| Request { neighbour, device, due: now, pause };
        self.waiting.extend(node.wanted.lock().drain(..).map(request));
        let mut has_news = false;
        let is_crowded = self.open.len() == AT_ONCE && !self.waiting.is_empty();
        for (request, call) in std::mem::take(&mut self.open) {
            match packet::receive(&call.socket) {
                Received::Nothing if !is_crowded || now < request.due => {
                    self.open.push((request, call))
                }
                answer => {
                    self.poller.remove(&call.socket);
                    let outcome = request.hear(&call, answer);
                    has_news |= self.settle(node, request, outcome);
                }
            }
        }
        while self.open.len() < AT_ONCE
            && let Some(position) = self.waiting.iter().position(|request| request.due <= now)
        {
            let request = self.waiting.remove(position).expect("just found");
            let watched = |call: Call| self.poller.add(&call.socket, 0).map(|()| call);
            match request.call().and_then(|call| call.map(watched).transpose()) {
                Ok(Some(call)) => {
                    self.open.push((Request { due: now + PATIENCE, ..request }, call))
                }
                failed => has_news |= self.settle(node, request, failed.map(|_| false)),
            }
        }
        has_news
    }

    /// True if the request is over. Otherwise it is made again.
    fn settle(&mut self, node: &Node, request: Request, is_answered: Result<bool>) -> bool {
        match is_answered {
            Ok(true) => {}
            _ if node.is_gone(&request.neighbour) => {}
            Err(error) => request.neighbour.fail_call(request.device.index, error),
            Ok(false) => {
                let (due, pause) = (Instant::now() + request.pause, request.pause * 2);
                self.waiting.push_back(Request { due, pause: pause.min(LONGEST_PAUSE), ..request });
                return false;
            }
        }
        true
    }
}

impl AsFd for Calls {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
