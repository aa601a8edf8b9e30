//! Posting operations, and keeping those that a transport has no room for until it has.

use super::descriptors::{Descriptor, DescriptorIndex, MAX_HEAD, Stage, Work};
use super::event::Posted;
use super::routes::Route;
use super::state::{BATCH, State};
use crate::transport::{Label, Operation, Outgoing, Remote, Started, Transport, shm};
use crate::{Error, Peer, Result};

/// Where an operation stands after an attempt to move it on.
pub(super) enum Advance {
    /// The transport has no room.
    Blocked,
    /// Part of it went out, and more is to go.
    Partial,
    /// It is out of the backlog, and will be answered.
    Launched,
    Ended(Result<u64>),
}

impl State {
    /// Sends a message now if the transport has room and nothing is ahead of it.
    #[inline(always)]
    pub(super) fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<()> {
        if self.send_quickly(peer, message) {
            Ok(())
        } else {
            self.send_otherwise(peer, &message.spill())
        }
    }

    /// Like [`send`](Self::send), but refuses a message that had better share a frame with others.
    #[inline(always)]
    pub(super) fn send_unless_bursting(
        &mut self,
        peer: Peer,
        message: &Outgoing<'_>,
    ) -> Result<()> {
        if self.send_quickly(peer, message) {
            Ok(())
        } else if self.is_bursting(peer, message.len()) {
            Err(Error::Full)
        } else {
            self.send_otherwise(peer, &message.spill())
        }
    }

    #[cold]
    fn is_bursting(&mut self, peer: Peer, len: usize) -> bool {
        let entry = &self.peers[peer];
        entry.route == Route::Fabric
            && entry.fate.is_none()
            && self.routes.network().defers(peer, len)
    }

    /// The usual case of [`send`](Self::send). False says nothing about the others.
    #[inline(always)]
    pub(super) fn send_quickly(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        let entry = &self.peers[peer];
        let sent = entry.route == Route::Shm
            && entry.sends.is_empty()
            && message.len() <= shm::MAX_MESSAGE
            && self.routes.shm.send_privately(peer, message);
        if sent {
            self.ledger.shm.sent.add(message.len());
        }
        sent
    }

    #[cold]
    fn send_otherwise(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<()> {
        self.stir();
        let entry = &self.peers[peer];
        let (len, limit) = (message.len(), self.routes.get(entry.route).max_message());
        if let Some(fate) = &entry.fate {
            Err(fate.clone())
        } else if len > limit {
            Err(Error::TooLarge { len, limit })
        } else if self.drain_sends(peer) && self.transmit(peer, message) {
            self.ledger.of(self.peers[peer].route).sent.add(len);
            Ok(())
        } else {
            Err(Error::Full)
        }
    }

    pub(super) fn send_together<'a>(
        &mut self,
        peer: Peer,
        messages: impl Iterator<Item = Outgoing<'a>> + Clone,
    ) -> usize {
        if self.peers[peer].fate.is_some() || !self.drain_sends(peer) {
            return 0;
        }
        let sent = self.routes.network().send_batch(peer, &|n| messages.clone().nth(n));
        messages
            .take(sent)
            .for_each(|message| self.ledger.of(Route::Fabric).sent.add(message.len()));
        self.note_attempt(Route::Fabric, sent > 0);
        sent
    }

    /// Hands a message to the peer's transport, whatever is in the backlog.
    pub(super) fn transmit(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        let route = self.peers[peer].route;
        let sent = self.routes.get(route).send(peer, message);
        self.note_attempt(route, sent);
        sent
    }

    fn note_attempt(&mut self, route: Route, sent: bool) {
        self.moved |= sent;
        if matches!(route, Route::Registered(_) | Route::Fabric) {
            self.refused |= !sent;
            self.watch.unpolled();
        }
    }

    /// Puts a send, which was just refused, at the end of its peer's backlog.
    pub(super) fn queue_send(
        &mut self,
        peer: Peer,
        label: Label,
        (head_bytes, body): (&[u8], *const [u8]),
        context: u64,
    ) -> Result<Posted> {
        let mut head = [0; MAX_HEAD];
        head[..head_bytes.len()].copy_from_slice(head_bytes);
        let work = Work::Send { label, head, head_len: head_bytes.len() as u8, body };
        let index = self.open(Descriptor { peer, context, is_own: false, work })?;
        self.peers[peer].sends.push_back(index);
        self.ledger.backlogged += 1;
        self.list(peer);
        self.watch.unfinished();
        Ok(Posted::Pending)
    }

    /// # Safety
    /// As for [`Device::post`](super::Device::post).
    pub(super) unsafe fn post(
        &mut self,
        peer: Peer,
        operation: Operation,
        context: u64,
    ) -> Result<Posted> {
        let (remote, len) = operation.target();
        if matches!(operation, Operation::Atomic { .. }) {
            check_word(remote, len)?;
        }
        if let Some(fate) = &self.peers[peer].fate {
            return Err(fate.clone());
        }
        if len == 0 {
            return Ok(Posted::Done(0));
        }
        let work = Work::Rma(operation, Stage::Unstarted);
        let index = self.open(Descriptor { peer, context, is_own: false, work })?;
        self.ledger.of(self.peers[peer].route).transfers.add(len);
        if operation.involves_gpu() && self.gpu.follows_default_stream {
            self.start_in_order(index, operation);
            self.watch.unfinished();
            return Ok(Posted::Pending);
        }
        let is_first = self.peers[peer].requests.is_empty();
        match if is_first { self.advance_request(index) } else { Advance::Blocked } {
            Advance::Ended(result) => {
                self.retire(index);
                self.unreported -= 1;
                return result.map(Posted::Done);
            }
            Advance::Launched => self.list(peer),
            Advance::Blocked | Advance::Partial => {
                self.ledger.backlogged += 1;
                self.queue_request(index);
            }
        }
        self.watch.unfinished();
        Ok(Posted::Pending)
    }

    /// Posts a part of a transfer of GPU memory, whose `job` is told when it has ended.
    ///
    /// # Safety
    /// As for [`post`](Self::post).
    pub(super) unsafe fn post_own(&mut self, peer: Peer, part: Operation, job: u64) -> Result<()> {
        self.peers[peer].fate.clone().map_or(Ok(()), Err)?;
        let work = Work::Rma(part, Stage::Unstarted);
        let index = self.open(Descriptor { peer, context: job, is_own: true, work })?;
        self.queue_request(index);
        Ok(())
    }

    fn open(&mut self, descriptor: Descriptor) -> Result<DescriptorIndex> {
        let Descriptor { peer, is_own, .. } = descriptor;
        if self.unreported >= self.unreported_limit && !is_own {
            return Err(Error::Full);
        }
        let index = self.descriptors.take(descriptor).ok_or(Error::Full)?;
        self.unreported += usize::from(!is_own);
        self.peers[peer].incomplete += 1;
        Ok(index)
    }

    pub(super) fn queue_request(&mut self, index: DescriptorIndex) {
        let peer = self.descriptors[index].peer;
        self.peers[peer].requests.push_back(index);
        self.list(peer);
    }

    /// Has polling see to `peer` until it has no unfinished business.
    pub(super) fn list(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.peers[peer].listed, true) {
            self.unfinished.push(peer);
        }
    }

    pub(super) fn drain_backlogs(&mut self) {
        let mut position = 0;
        while let Some(&peer) = self.unfinished.get(position) {
            // Answers go first, since they free the peer's descriptors.
            let drained =
                self.drain_replies(peer) & self.drain_requests(peer) & self.drain_sends(peer);
            if self.peers[peer].emulated > 0 {
                self.nudge_if_overdue(peer);
            } else if drained {
                self.peers[peer].listed = false;
                self.unfinished.swap_remove(position);
                continue;
            }
            position += 1;
        }
    }

    /// True if none is left.
    fn drain_sends(&mut self, peer: Peer) -> bool {
        for _ in 0..BATCH {
            let (route, sends) = (self.peers[peer].route, &self.peers[peer].sends);
            let messages = sends.iter().map(|&index| self.descriptors[index].message());
            let Some(first) = messages.clone().next() else { return true };
            let sent = match route {
                Route::Fabric => self
                    .routes
                    .network()
                    .send_batch(peer, &|n| Some(self.descriptors[*sends.get(n)?].message())),
                _ => self.routes.get(route).send(peer, &first).into(),
            };
            self.note_attempt(route, sent > 0);
            if sent == 0 {
                break;
            }
            for _ in 0..sent {
                let index = self.peers[peer].sends.pop_front().expect("it was just sent");
                self.ledger.of(route).sent.add(self.descriptors[index].message().len());
                self.complete(index, Ok(0));
            }
        }
        false
    }

    /// True if none is left.
    fn drain_requests(&mut self, peer: Peer) -> bool {
        for _ in 0..BATCH {
            let Some(&index) = self.peers[peer].requests.front() else { return true };
            match self.advance_request(index) {
                Advance::Blocked => break,
                Advance::Partial => continue,
                Advance::Launched => {}
                Advance::Ended(result) => self.complete(index, result),
            }
            self.peers[peer].requests.pop_front();
        }
        false
    }

    fn advance_request(&mut self, index: DescriptorIndex) -> Advance {
        let id = self.descriptors.id(index);
        let Descriptor { peer, work: Work::Rma(operation, stage), .. } =
            &mut self.descriptors[index]
        else {
            unreachable!("only puts, gets and atomics are requests");
        };
        if *stage == Stage::Unstarted {
            let route = self.peers[*peer].route;
            let started = match operation.involves_gpu() && route != Route::Fabric {
                true => Started::Unsupported,
                // SAFETY: the poster keeps the memory valid until the completion.
                false => unsafe { self.routes.get(route).start(*peer, operation, id) },
            };
            match started {
                Started::Done(value) => return Advance::Ended(Ok(value)),
                Started::Failed(error) => return Advance::Ended(Err(error)),
                Started::Busy => return Advance::Blocked,
                Started::Pending => {
                    *stage = Stage::Native;
                    return Advance::Launched;
                }
                Started::Unsupported => self.begin_emulation(index),
            }
        }
        self.send_request(index)
    }
}

fn check_word(word: Remote, len: usize) -> Result<()> {
    if word.key.is_gpu() {
        Err(Error::Invalid("atomics do not work on GPU memory; keep the word on the host".into()))
    } else if !word.address.is_multiple_of(len as u64) {
        Err(Error::Invalid(format!(
            "an atomic on {len} bytes needs an address that is a multiple of {len}, not {:#x}",
            word.address
        )))
    } else {
        Ok(())
    }
}
