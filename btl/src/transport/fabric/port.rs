//! An endpoint on each chosen NIC, and the links that run over them.
//!
//! A port serves one device, or several if the NICs have too few contexts. Any thread may lock it
//! and make progress; what it finds goes to the devices' mailboxes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use antidote::{Mutex, MutexGuard};
use bytelane_fabric::Connections;

use super::event_queue::EventQueue;
use super::exports::Exports;
use super::link::{Link, LinkId};
use super::network::Process;
use super::rail::{Ended, Rail, Work};
use super::transfers::{Transfer, TransferId};
use super::wire::Control;
use crate::Result;

/// A rail that carries no frames is polled once in this many times, for the sake of peers' chunks.
const SPARE_RAIL_POLLS: u32 = 16;

pub(super) struct Port {
    pub(super) process: Arc<Process>,
    pub(super) rails: Vec<Rail>,
    pub(super) links: Vec<Link>,
    /// By device index.
    pub(super) queues: BTreeMap<u16, EventQueue>,
    pub(super) exports: Exports,
    pub(super) transfers: HashMap<TransferId, Transfer>,
    pub(super) next_transfer: TransferId,
    /// Heartbeats for which callers have waited for a free descriptor.
    pub(super) starved: u32,
    /// The links that have something to send or to report.
    listed: Vec<LinkId>,
    ended: Vec<Ended>,
    polls: u32,
}

#[derive(Clone)]
pub(super) struct SharedPort(Arc<Mutex<Port>>);

impl SharedPort {
    pub(super) fn open(process: Arc<Process>) -> Result<Self> {
        let rails = process.choice.offers().iter().map(Rail::open).collect::<Result<_>>()?;
        Ok(Self(Arc::new(Mutex::new(Port {
            process,
            rails,
            links: Vec::new(),
            queues: BTreeMap::new(),
            exports: Exports::default(),
            transfers: HashMap::new(),
            next_transfer: 0,
            starved: 0,
            listed: Vec::new(),
            ended: Vec::new(),
            polls: 0,
        }))))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Port> {
        self.0.lock()
    }

    /// A signal's handler that calls `exit` may have interrupted the port's holder for good.
    pub(super) fn lock_briefly(&self) -> Option<MutexGuard<'_, Port>> {
        const LONGEST_HOLD: Duration = Duration::from_millis(500);
        let start = Instant::now();
        while start.elapsed() < LONGEST_HOLD {
            match self.0.try_lock() {
                Ok(port) => return Some(port),
                Err(_) => thread::yield_now(),
            }
        }
        None
    }
}

impl Port {
    pub(super) fn connections(&self) -> Connections {
        self.process.connections()
    }

    pub(super) fn queue(&mut self, device: u16) -> &mut EventQueue {
        self.queues.get_mut(&device).expect("a device that has attached")
    }

    pub(super) fn mailbox_of(&mut self, link: LinkId) -> &mut EventQueue {
        self.queue(self.links[link].device)
    }

    /// Has progress see to `link` until it has nothing left to do.
    pub(super) fn list(&mut self, link: LinkId) {
        if !mem::replace(&mut self.links[link].listed, true) {
            self.listed.push(link);
        }
    }

    pub(super) fn tell(&mut self, link: LinkId, control: Control) {
        if self.links[link].is_live() {
            self.links[link].controls.push_back(control);
            self.links[link].requests += usize::from(control.is_request());
            self.list(link);
        }
    }

    /// Polls the rails that are in use, and now and then the others.
    pub(super) fn progress(&mut self) {
        self.polls = self.polls.wrapping_add(1);
        self.poll_rails(!self.transfers.is_empty() || self.polls.is_multiple_of(SPARE_RAIL_POLLS));
    }

    pub(super) fn poll_rails(&mut self, all: bool) {
        let mut ended = mem::take(&mut self.ended);
        for rail in 0..self.rails.len() {
            if (all || rail == 0 || self.rails[rail].carries_frames)
                && let Err(error) = self.rails[rail].poll(&mut ended)
            {
                (0..self.links.len()).for_each(|link| self.fail(link, &error));
            }
            for operation in ended.drain(..) {
                self.complete(rail, operation);
            }
        }
        self.ended = ended;
        self.progress_links();
    }

    fn complete(&mut self, rail: usize, Ended { slot, work, result }: Ended) {
        match work {
            Work::Receive => {
                if let Ok(len) = result {
                    // SAFETY: the provider wrote these bytes, and the slot is not posted.
                    self.take_frame(unsafe { &*self.rails[rail].bytes(slot, len) });
                }
                self.rails[rail].receive_again(slot);
            }
            Work::Frame(link) => {
                self.rails[rail].slots.give_back(slot);
                self.links[link].frames -= 1;
                self.links[link].paths[0].liveness.has_delivered = result.is_ok();
                self.mailbox_of(link).wake();
                if let Err(code) = result {
                    self.fail(link, &format!("a send failed: {code}"));
                }
            }
            Work::Chunk(chunk) => self.end_chunk(chunk, slot, result.map(drop)),
            Work::OutOfBand(path) => {
                self.rails[rail].slots.give_back(slot);
                if let Some((link, index)) = path {
                    self.end_signal(link, index, result.map(drop));
                }
            }
        }
    }

    /// Makes the provider let go of all that it holds on a rail, and loses the links that use it.
    pub(super) fn reopen_rail(&mut self, rail: usize) {
        let Some(ended) = self.rails[rail].reopen() else { return };
        let interface = &self.rails[rail].interface;
        let reason = format!("{interface} was reset, to end the transfers with another lost peer");
        for id in 0..self.links.len() {
            if self.links[id].paths.iter().any(|path| path.rail == rail) {
                self.fail(id, &reason);
            }
        }
        ended.into_iter().for_each(|operation| self.complete(rail, operation));
    }

    pub(super) fn progress_links(&mut self) {
        let mut position = 0;
        while let Some(&link) = self.listed.get(position) {
            if self.post_chunks(link) & self.send_own_frames(link) & self.wind_up(link) {
                self.links[link].listed = false;
                self.listed.swap_remove(position);
            } else {
                position += 1;
            }
        }
    }

    /// Whether something waits for the provider to have room, which no file descriptor announces.
    pub(super) fn is_stalled(&self) -> bool {
        !self.listed.is_empty()
    }

    /// Closes the endpoints, after which the provider touches no memory.
    pub(super) fn close(&mut self) {
        let slots: Vec<_> = self.rails.drain(..).map(Rail::close).collect();
        (self.exports, self.transfers, self.links, self.listed) = Default::default();
        drop(slots);
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.close();
    }
}
