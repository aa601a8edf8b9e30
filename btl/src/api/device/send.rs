//! Sending messages of any size.

use zerocopy::IntoBytes;

use super::operations::{Id, Kind, Operation, Owner, UNTRACKED};
use super::wait::Wait;
use super::wire::{self, Offer, Tag};
use super::{Device, Endpoint, Failed, State, Ticket};
use crate::memory::Memory;
use crate::raw::Posted;
use crate::transport::{Label, Outgoing, Remote};
use crate::{Buffer, Error, Peer, Result};

impl Device {
    /// Sends a message of any size, and returns once it needs nothing more from this rank.
    /// A short message that times out has not been sent.
    #[inline(always)]
    pub fn send(&mut self, to: impl Into<Endpoint>, tag: Tag, bytes: &[u8]) -> Result<()> {
        let to = to.into();
        if self.state.send_quickly(to, tag, bytes) {
            return Ok(());
        }
        // SAFETY: `bytes` is borrowed for the call.
        unsafe { self.state.send_memory(to, tag, Memory::on_host(bytes)) }
    }

    /// Sends a short message now, or not at all.
    ///
    /// # Errors
    /// [`Error::Full`] if there is no room yet, which is also so while the first connection to a
    /// peer is being made. [`Error::TooLarge`] above the `eager_limit` setting, or the transport's.
    #[inline(always)]
    pub fn try_send(&mut self, to: impl Into<Endpoint>, tag: Tag, bytes: &[u8]) -> Result<()> {
        let to = to.into();
        if self.state.send_quickly(to, tag, bytes) {
            return Ok(());
        }
        self.state.tend();
        self.state.send_whole(to, tag, bytes)
    }

    /// Starts sending all of `buffer`, without waiting.
    ///
    /// ```
    /// # let job = bytelane::Job::join()?;
    /// # let mut device = job.device(0)?;
    /// let mut buffer = device.buffer(1 << 20)?;
    /// buffer.fill(7);
    /// let ticket = device.post_send(0, bytelane::Tag::new(1), buffer)?;
    /// assert_eq!(device.recv()?.bytes()[12_345], 7);
    /// let buffer = device.wait(ticket)?; // Ours again.
    /// # Ok::<(), bytelane::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Full`] at the limit of the `descriptors` or the `completion_queue` setting.
    /// Long messages that this device is fetching count as descriptors too.
    pub fn post_send(
        &mut self,
        to: impl Into<Endpoint>,
        tag: Tag,
        buffer: Buffer,
    ) -> Result<Ticket<Buffer>, Failed> {
        let state = &mut **self.state;
        let (bytes, start) = (buffer.memory(), buffer.start_in(&state.roster.arena));
        let post = |state: &mut State| {
            state.check_room()?;
            let peer = state.peer(to.into())?;
            if bytes.len() > state.longest_whole(peer) {
                return state
                    .offer(peer, tag, start, bytes.len())
                    .map(|()| (peer, Kind::Offer, Posted::Pending));
            }
            let id = state.operations.next_id();
            // SAFETY: the operation holds the buffer.
            let posted =
                unsafe { state.raw.post_labelled(peer, tag.on(wire::WHOLE), &[], bytes, id) };
            Ok((peer, Kind::Send, posted?))
        };
        match post(state) {
            Ok((peer, kind, posted)) => {
                let operation =
                    Operation { owner: Owner::Ticket, kind, peer, buffer: Some(buffer) };
                Ok(Ticket::new(state.track(posted, operation)))
            }
            Err(error) => Err(Failed { error, buffer: Some(buffer) }),
        }
    }
}

impl State {
    #[inline(always)]
    fn send_quickly(&mut self, to: Endpoint, tag: Tag, bytes: &[u8]) -> bool {
        self.lent.in_a_row = 0;
        if let Some(peer) = self.known_peer(to)
            && self.raw.send_one_line(peer, &Outgoing::new(tag.on(wire::WHOLE), &[], bytes))
        {
            return true;
        }
        self.send_at_once(to, tag, bytes)
    }

    #[inline(never)]
    fn send_at_once(&mut self, to: Endpoint, tag: Tag, bytes: &[u8]) -> bool {
        let message = Outgoing::new(tag.on(wire::WHOLE), &[], bytes);
        bytes.len() <= self.eager_limit
            && self
                .known_peer(to)
                .is_some_and(|peer| self.raw.send_labelled(peer, &message).is_ok())
    }

    /// # Safety
    /// `memory` must be valid and unchanged for the call.
    #[cold]
    pub(super) unsafe fn send_memory(
        &mut self,
        to: Endpoint,
        tag: Tag,
        memory: Memory,
    ) -> Result<()> {
        let peer = self.peer(to)?;
        // Those that timed out are still running, and each holds a copy.
        if self.timeout.is_some() && memory.bytes.len() > self.longest_whole(peer) {
            self.tend_until(self.timeout, |state| state.operations.has_room_for(Owner::Device))?;
        }
        // SAFETY: a borrowing operation is waited for, whatever happens.
        let Some(id) = (unsafe { self.send_or_offer(peer, tag, memory, Owner::Device) })? else {
            return Ok(());
        };
        if self.timeout.is_none() {
            return self.finish_lending(id, Self::tend).map(drop);
        }
        self.tend_until(self.timeout, |state| !state.operations.is_running(id))
            .inspect_err(|_| self.operations.disown(id))?;
        self.operations.claim(id).0.map(drop)
    }

    pub(super) fn send_whole(&mut self, to: Endpoint, tag: Tag, bytes: &[u8]) -> Result<()> {
        let peer = self.peer(to)?;
        if bytes.len() > self.eager_limit {
            return Err(Error::TooLarge { len: bytes.len(), limit: self.longest_whole(peer) });
        }
        self.raw.send_labelled(peer, &Outgoing::new(tag.on(wire::WHOLE), &[], bytes))
    }

    fn longest_whole(&mut self, peer: Peer) -> usize {
        self.eager_limit.min(self.raw.max_message(peer))
    }

    /// Waits for room for a short message.
    pub(super) fn send_when_there_is_room(
        &mut self,
        peer: Peer,
        label: Label,
        bytes: &[u8],
    ) -> Result<()> {
        let mut wait = Wait::for_room(self.timeout, peer);
        loop {
            match self.raw.send_labelled(peer, &Outgoing::new(label, &[], bytes)) {
                Err(Error::Full) => wait.pause(self)?,
                sent => return sent,
            }
            self.tend();
        }
    }

    /// Sends a short message, or starts an operation for a long one.
    ///
    /// # Safety
    /// `memory` must be valid. Unless a time-out is set, the operation borrows it until it ends.
    pub(super) unsafe fn send_or_offer(
        &mut self,
        peer: Peer,
        tag: Tag,
        memory: Memory,
        owner: Owner,
    ) -> Result<Option<Id>> {
        let len = memory.bytes.len();
        let is_short = len <= self.longest_whole(peer);
        let needs_copy = if is_short { memory.key.is_gpu() } else { self.timeout.is_some() };
        let buffer = needs_copy.then(|| self.pool.take(len)).transpose()?;
        if let Some(copy) = &buffer {
            // SAFETY: the caller vouches for `memory`, and the buffer is new and as long.
            unsafe { self.copy(memory, Memory::on_host(copy.memory())) }?;
        }
        if is_short {
            // SAFETY: as above, and GPU memory has been copied.
            let bytes = buffer.as_deref().unwrap_or_else(|| unsafe { &*memory.bytes });
            return self.send_when_there_is_room(peer, tag.on(wire::WHOLE), bytes).map(|()| None);
        }
        let start = match &buffer {
            Some(copy) => copy.start_in(&self.roster.arena),
            None => Remote { key: memory.key, address: memory.bytes.cast::<u8>() as u64 },
        };
        self.offer(peer, tag, start, len)?;
        Ok(Some(self.operations.begin(Operation { owner, kind: Kind::Offer, peer, buffer })))
    }

    /// Offers memory under the next operation's id. That operation must keep it.
    fn offer(&mut self, peer: Peer, tag: Tag, start: Remote, len: usize) -> Result<()> {
        let id = self.operations.next_id().into();
        let offer = Offer { id, start: start.to_wire(), len: (len as u64).into() };
        self.post_note(peer, tag.on(wire::OFFER), offer.as_bytes())
    }

    /// Sends a few bytes of this layer's own, without waiting. It fails only if `peer` has gone.
    pub(super) fn post_note(&mut self, peer: Peer, label: Label, note: &[u8]) -> Result<()> {
        // Someone is waiting for it, so it is not posted in the hope of company.
        self.raw.send_labelled(peer, &Outgoing::new(label, note, &[])).or_else(|_| {
            // SAFETY: there is no body, and the head is copied.
            unsafe { self.raw.post_labelled(peer, label, note, &[], UNTRACKED) }.map(drop)
        })
    }
}
