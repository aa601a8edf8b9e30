//! An endpoint at each chosen address, and the links that run over them.
//!
//! A port serves one device, or several if the NICs have too few contexts. Any thread may lock it
//! and make progress; what it finds goes to the devices' event queues. The port only routes work
//! between its parts: completions here, frames in [`receiving`](super::receiving), and time in
//! [`heartbeat`](super::heartbeat).

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use antidote::{Mutex, MutexGuard};
use bytelane_fabric::Connections;

use super::answers::Answers;
use super::event_queue::{Event, EventQueues};
use super::exports::Exports;
use super::fencing;
use super::link::{LinkId, Phase};
use super::links::Links;
use super::network::Process;
use super::offers::Offers;
use super::rail::{Completion, Work};
use super::rails::Rails;
use super::transfers::Transfers;
use crate::Result;
use crate::transport::{Operation, OperationId, Outgoing, Remote, Started};

/// A rail that carries no frames is polled once in this many times, for peers' chunks and handshakes.
const SPARE_RAIL_POLLS: u32 = 16;

pub(super) struct Port {
    pub(super) process: Arc<Process>,
    pub(super) rails: Rails,
    pub(super) links: Links,
    pub(super) queues: EventQueues,
    pub(super) exports: Exports,
    pub(super) offers: Offers,
    pub(super) transfers: Transfers,
    pub(super) answers: Answers,
    /// Heartbeats for which peers' connections have waited for a free file descriptor.
    pub(super) starved: u32,
    /// Empty between polls, and kept for its memory.
    completions: Vec<Completion>,
    polls: u32,
}

#[derive(Clone)]
pub(super) struct SharedPort(Arc<Mutex<Port>>);

impl SharedPort {
    pub(super) fn open(process: Arc<Process>) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Port {
            rails: Rails::open(process.choice.offers(), process.ports.as_ref())?,
            links: Links::default(),
            queues: EventQueues::default(),
            exports: Exports::new(process.regions.clone()),
            offers: Offers::new(process.budget.clone()),
            transfers: Transfers::default(),
            answers: Answers::default(),
            process,
            starved: 0,
            completions: Vec::new(),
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
    /// Whether the link is open. If it is unused, this sends its handshake.
    pub(super) fn connect(&mut self, id: LinkId) -> bool {
        if let Phase::Unused(_) = self.links[id].phase {
            self.links.schedule(id).connect(&self.process, &mut self.rails);
            self.progress_links();
        }
        self.links[id].is_open()
    }

    /// Sends as many of the first `messages` as one frame can take now, and returns how many.
    pub(super) fn send<'a>(
        &mut self,
        id: LinkId,
        messages: impl Iterator<Item = Outgoing<'a>> + Clone,
    ) -> usize {
        self.connect(id);
        self.try_send(id, messages.clone()).unwrap_or_else(|| {
            // The room or the peer's handshake may be there, unseen, if the owner only sends.
            self.progress();
            self.try_send(id, messages).unwrap_or(0)
        })
    }

    fn try_send<'a>(
        &mut self,
        id: LinkId,
        messages: impl Iterator<Item = Outgoing<'a>>,
    ) -> Option<usize> {
        let sent = self.links[id].send_frame(&mut self.rails, messages).filter(|&sent| sent > 0);
        // It may have failed, or have sent only some of its control messages.
        if sent.is_none() && (self.links[id].owes_frame || !self.links[id].is_live()) {
            self.links.schedule(id);
        }
        sent
    }

    /// # Safety
    /// As for [`Transport::start`](crate::transport::Transport::start).
    pub(super) unsafe fn start(
        &mut self,
        id: LinkId,
        request: (Operation, OperationId),
    ) -> Started {
        if !self.connect(id) {
            return Started::Busy;
        }
        let link = self.links.schedule(id);
        // SAFETY: the caller's promise.
        let started =
            unsafe { self.transfers.start(link, &self.rails, &mut self.exports, request) };
        self.progress_links();
        started
    }

    pub(super) fn share_key(&mut self, id: LinkId, start: Remote, len: usize) {
        self.connect(id);
        let link = self.links.schedule(id);
        self.offers.share(link, &self.rails, &mut self.exports, (start, len as u64));
    }

    pub(super) fn withdraw_key(&mut self, id: LinkId, start: Remote, len: usize) {
        // A port that has closed has no links, and no registrations.
        if id < self.links.len() {
            self.offers.withdraw(self.links.schedule(id), start, len as u64);
            self.progress_links();
        }
    }

    /// Polls the rails that are in use, and now and then the others.
    pub(super) fn progress(&mut self) {
        self.polls = self.polls.wrapping_add(1);
        self.poll_rails(self.polls.is_multiple_of(SPARE_RAIL_POLLS));
    }

    pub(super) fn poll_rails(&mut self, all: bool) {
        let mut completions = mem::take(&mut self.completions);
        let is_busy = !self.transfers.all.is_empty() || self.is_stalled();
        let all = all || !self.rails.iter().any(|rail| rail.carries_frames);
        for rail in 0..self.rails.len() {
            if (all || self.rails[rail].carries_frames || (is_busy && self.rails[rail].is_used))
                && let Err(error) = self.rails[rail].poll(&mut completions)
            {
                (0..self.links.len()).for_each(|id| self.links.schedule(id).fail(&error));
            }
            completions.drain(..).for_each(|completion| self.complete(rail, completion));
        }
        self.completions = completions;
        self.progress_links();
    }

    fn complete(&mut self, rail: usize, Completion { slot, work, result }: Completion) {
        if !matches!(work, Work::Receive) {
            self.rails[rail].slots.give_back(slot);
        }
        let (id, failure) = match work {
            Work::Receive => {
                if let Ok(len) = result {
                    // SAFETY: the provider wrote these bytes, and the slot is not posted.
                    self.on_frame(rail, unsafe { &*self.rails[rail].bytes(slot, len) });
                }
                return self.rails[rail].receive_again(slot);
            }
            Work::Chunk(chunk) => {
                let link = self.links.schedule(chunk.link);
                let frame = result.map(|_| self.rails[rail].slots.frame(slot).cast_const().cast());
                // SAFETY: nothing has taken the slot since the chunk ended.
                return unsafe {
                    self.transfers.end_chunk((link, &self.rails), &mut self.queues, chunk, frame)
                };
            }
            Work::Frame(id) => {
                let link = &mut self.links[id];
                link.frames -= 1;
                link.paths[link.main].liveness.has_delivered = result.is_ok();
                self.queues.of(link.device).wake();
                (id, result.err())
            }
            Work::OutOfBand(Some((id, path))) => {
                if let Some(path) = self.links[id].paths.get_mut(path) {
                    path.liveness.end_out_of_band(result.is_ok());
                }
                // An RDMA NIC has then given the connection up, with whatever was injected before.
                (id, result.err().filter(|_| self.rails.connections == Connections::Rdma))
            }
            Work::OutOfBand(None) => return,
        };
        if let Some(code) = failure {
            let link = self.links.schedule(id);
            let is_stale = link.can_move() && link.paths[link.main].rail != rail;
            if !is_stale && !link.rescue(0) {
                link.on_failure(&self.rails, "a send", code);
            }
        }
    }

    /// Makes the provider let go of all that it holds on a rail, and fails the links that use it.
    pub(super) fn reopen_rail(&mut self, rail: usize) {
        let Some(cancelled) = self.rails[rail].reopen() else { return };
        let interface = &self.rails[rail].interface;
        let reason = format!("{interface} was reset, to end the transfers with another lost peer");
        for id in 0..self.links.len() {
            if self.links[id].paths.iter().any(|path| path.is_used && path.rail == rail) {
                self.links.schedule(id).fail(&reason);
            }
        }
        cancelled.into_iter().for_each(|completion| self.complete(rail, completion));
    }

    /// Goes through the work list.
    pub(super) fn progress_links(&mut self) {
        self.answers.send(&mut self.rails);
        let mut position = 0;
        while let Some(&id) = self.links.scheduled().get(position) {
            let (link, rails) = (&mut self.links[id], &mut self.rails);
            let is_idle = link.step_race(&self.process, rails)
                & self.transfers.post_chunks(link, rails, &mut self.queues)
                & link.send_pending(rails)
                & link.progress_close(rails);
            if is_idle & self.report_end(id) {
                self.links.unschedule(position);
            } else {
                position += 1;
            }
        }
    }

    /// If a link has ended, tells its device as soon as that is safe. False if it must be tried again.
    fn report_end(&mut self, id: LinkId) -> bool {
        let Phase::Ended(Some(_)) = self.links[id].phase else { return true };
        self.offers.forget(id);
        let is_fenced = fencing::revoke_keys(&mut self.links, id, &self.rails, &mut self.exports);
        let link = &mut self.links[id];
        // The last chunk to end schedules the link again.
        if link.has_chunks() {
            return true;
        }
        self.transfers.forget(id);
        if is_fenced
            && let Phase::Ended(Some(why)) = mem::replace(&mut link.phase, Phase::Ended(None))
        {
            self.queues.of(link.device).push(Event::PeerError(link.peer, why));
        }
        is_fenced
    }

    /// Whether something waits for the provider to have room, which no file descriptor announces.
    pub(super) fn is_stalled(&self) -> bool {
        !self.links.scheduled().is_empty() || !self.answers.is_empty()
    }

    /// Moves every link's flush on. True once the peers have all that was sent.
    pub(super) fn flush(&mut self) -> bool {
        self.poll_rails(true);
        (0..self.links.len()).fold(true, |all, id| all & self.links.schedule(id).flush())
    }

    /// Moves the disconnects on. True once every peer has replied, and all that was sent has left.
    pub(super) fn disconnect_all(&mut self) -> bool {
        (0..self.links.len()).for_each(|id| self.links.schedule(id).disconnect());
        self.poll_rails(true);
        !self
            .links
            .iter()
            .any(|link| link.is_programs() && matches!(link.phase, Phase::Open | Phase::Closing))
    }

    /// Closes the endpoints, after which the provider touches no memory.
    pub(super) fn close(&mut self) {
        let slots = self.rails.close();
        self.exports = Exports::new(self.process.regions.clone());
        self.offers = Offers::new(self.process.budget.clone());
        (self.transfers, self.links, self.answers) = Default::default();
        drop(slots);
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.close();
    }
}
