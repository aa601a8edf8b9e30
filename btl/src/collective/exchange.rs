//! Moves one call's bytes between ranks: through the slots if both ends have them and the item fits,
//! and otherwise in messages.
//!
//! All ranks of a host must go through the same number of rounds, and post at most once in each.

use std::future::poll_fn;
use std::task::Poll;

use super::Result;
use super::bytes::{Bytes, Scratch, Spare};
use super::call::{Operator, Signature};
use super::messages::{Arrived, Messages};
use super::shared::{Room, Shared};
use super::sharing::Boards;
use super::slots::Slots;
use crate::Error;
use crate::matching::Transfer;

/// The longest item that goes through the slots. Long collectives go in pieces of about this length.
pub(super) const PIECE: usize = 64 << 10;

/// A wait looks for failures at one poll in so many.
const POLLS_PER_CHECK: u32 = 256;

#[derive(Clone, Copy)]
struct Pending {
    transfer: Transfer,
    rank: u32,
    /// The length that a receive must get.
    expected: Option<usize>,
}

/// Which bytes of a rank's item are for this one.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) offset: usize,
    pub(super) len: usize,
    pub(super) item_len: usize,
}

impl Part {
    #[inline(always)]
    pub(super) fn whole(len: usize) -> Self {
        Self { offset: 0, len, item_len: len }
    }
}

pub(super) struct Exchange<'a> {
    pub(super) rank: u32,
    pub(super) size: u32,
    pub(super) shared: &'a mut Option<Box<Shared>>,
    pub(super) operator: Option<&'a dyn Operator>,
    has_sleepers: bool,
    pending: Vec<Pending>,
    scratch: Scratch,
    messages: &'a dyn Messages,
    signature: Signature,
    polls: u32,
    /// The rank that it last waited for.
    awaited: Option<u32>,
    /// It has done something that a sleeper may be waiting for.
    has_news: bool,
}

/// Posting and reading.
impl<'a> Exchange<'a> {
    #[inline(always)]
    pub(super) fn new(
        (rank, size): (u32, u32),
        (shared, has_sleepers): (&'a mut Option<Box<Shared>>, bool),
        messages: &'a dyn Messages,
        signature: Signature,
    ) -> Self {
        let (pending, scratch, polls, has_news) = Default::default();
        Self {
            rank,
            size,
            shared,
            operator: None,
            has_sleepers,
            pending,
            scratch,
            messages,
            signature,
            polls,
            awaited: None,
            has_news,
        }
    }

    /// A buffer that lasts until the call ends.
    pub(super) fn allocate(&mut self, len: usize) -> Result<Bytes> {
        Ok(self.scratch.allocate(len)?)
    }

    pub(super) fn spare(&mut self, spare: Spare, len: usize) -> Result<Bytes> {
        Ok(self.scratch.spare(spare, len)?)
    }

    /// The member through whose slot an item of `len` bytes goes, to or from `rank`.
    #[inline(always)]
    fn member(&self, rank: u32, len: usize) -> Option<usize> {
        self.shared.as_ref().filter(|_| len <= PIECE)?.member(rank)
    }

    #[inline(always)]
    fn slots(&mut self) -> &mut Slots<Boards> {
        &mut self.shared.as_mut().expect("a member has slots").slots
    }

    /// Posts `bytes` for all `readers`. It must stay unchanged until a [`flush`](Self::flush).
    #[inline(always)]
    pub(super) async fn share(
        &mut self,
        readers: impl IntoIterator<Item = u32>,
        bytes: Bytes,
    ) -> Result<()> {
        let mut has_member = false;
        for reader in readers {
            match self.member(reader, bytes.len()) {
                Some(_) => has_member = true,
                None => self.send(reader, bytes)?,
            }
        }
        if has_member {
            self.post(bytes.len(), |room| room.write(0, bytes)).await?;
        }
        Ok(())
    }

    /// Likewise, but `bytes` is free at once. Returns a copy, which lasts until the round ends.
    #[inline(always)]
    pub(super) async fn share_copy(
        &mut self,
        mut readers: impl Iterator<Item = u32> + Clone,
        bytes: Bytes,
    ) -> Result<Bytes> {
        let is_member = |reader| self.member(reader, bytes.len()).is_some();
        if readers.clone().chain([self.rank]).all(is_member) {
            return self.post(bytes.len(), |room| room.write(0, bytes)).await;
        }
        let copy = self.spare(Spare::Own, bytes.len())?;
        copy.copy_from(bytes);
        self.share(&mut readers, copy).await.map(|()| copy)
    }

    /// Posts an item of `len` bytes. Each of `parts` is a reader, and the offset and bytes of its part.
    /// They are free at once if `copies` is set, and otherwise after a flush.
    #[inline(always)]
    pub(super) async fn deal(
        &mut self,
        len: usize,
        parts: impl Iterator<Item = (u32, usize, Bytes)> + Clone,
        copies: bool,
    ) -> Result<()> {
        let mut has_member = false;
        for (reader, offset, mut bytes) in parts.clone() {
            if self.member(reader, len).is_some() {
                has_member = true;
                continue;
            }
            if copies {
                let copy = self.spare(Spare::Own, len)?.part(offset..offset + bytes.len());
                copy.copy_from(std::mem::replace(&mut bytes, copy));
            }
            self.send(reader, bytes)?;
        }
        let write = |room: Room| parts.for_each(|(_, offset, bytes)| room.write(offset, bytes));
        if has_member {
            self.post(len, write).await?;
        }
        Ok(())
    }

    #[inline(always)]
    async fn post(&mut self, len: usize, write: impl FnOnce(Room)) -> Result<Bytes> {
        if let Some(item) = self.slots().posted() {
            self.has_news = true;
            return Ok(item.into());
        }
        self.operator.map_or(Ok(()), Operator::check)?;
        self.slots().reserve(len);
        if self.slots().laggard().is_some() {
            self.wait_for_member(|slots| slots.laggard().map_or(Ok(()), Err)).await?;
        }
        self.has_news = true;
        Ok(self.shared.as_mut().expect("a member has slots").post(len, self.signature, write))
    }

    /// Waits for a part of `rank`'s item. It lasts until the round ends, or `spare` is used again.
    #[inline(always)]
    pub(super) async fn read(&mut self, rank: u32, part: Part, spare: Spare) -> Result<Bytes> {
        let Some(member) = self.member(rank, part.item_len) else {
            let bytes = self.spare(spare, part.len)?;
            let len = self.fetch(rank, bytes).await?;
            return if len == part.len { Ok(bytes) } else { Err(self.mismatch(rank)) };
        };
        let item = self.item(rank, member).await?;
        match item.len() == part.item_len {
            true => Ok(item.part(part.offset..part.offset + part.len)),
            false => Err(self.mismatch(rank)),
        }
    }

    /// Copies a part of `rank`'s item `to` a buffer, by the next flush at the latest.
    #[inline(always)]
    pub(super) async fn receive(&mut self, rank: u32, part: Part, to: Bytes) -> Result<()> {
        match self.member(rank, part.item_len) {
            Some(_) => self.read(rank, part, Spare::Left).await.map(|part| to.copy_from(part)),
            None => self.receive_message(rank, to),
        }
    }

    /// Waits for `rank`'s item, copies as much as fits `to` a buffer, and returns the item's length.
    /// Both must be at most a [`PIECE`].
    #[inline(always)]
    pub(super) async fn receive_any(&mut self, rank: u32, to: Bytes) -> Result<usize> {
        let Some(member) = self.member(rank, to.len()) else { return self.fetch(rank, to).await };
        let item = self.item(rank, member).await?;
        let len = item.len().min(to.len());
        to.part(0..len).copy_from(item.part(0..len));
        Ok(item.len())
    }

    #[inline(always)]
    async fn item(&mut self, rank: u32, member: usize) -> Result<Bytes> {
        let item = self.wait_for_member(|slots| slots.item(member).ok_or(member)).await?;
        self.check_signature(rank, item.signature)?;
        item.bytes
            .map(Bytes::from)
            .ok_or_else(|| Error::Malformed("slot of a collective".into()).into())
    }

    /// Waits for this round's messages too.
    #[inline(always)]
    pub(super) async fn end_round(&mut self) -> Result<()> {
        self.flush().await.map(|()| self.next_round())
    }

    /// Leaves this round's messages under way.
    #[inline(always)]
    pub(super) fn next_round(&mut self) {
        if let Some(shared) = self.shared {
            shared.slots.end_round();
            self.has_news = true;
        }
    }

    /// The number of this round, for [`note_all_began`](Self::note_all_began).
    #[inline(always)]
    pub(super) fn round(&self) -> u64 {
        self.shared.as_ref().map_or(0, |shared| shared.slots.round())
    }

    /// Follows a result that depends on what every rank did in `round`.
    #[inline(always)]
    pub(super) fn note_all_began(&mut self, round: u64) {
        self.shared.iter_mut().for_each(|shared| shared.slots.note_all_began(round));
    }

    #[inline(always)]
    fn check_signature(&self, rank: u32, theirs: u32) -> Result<()> {
        match Signature(theirs) {
            theirs if theirs == self.signature => Ok(()),
            theirs => Err(self.signature.mismatch(rank, theirs)),
        }
    }

    pub(super) fn mismatch(&self, rank: u32) -> Box<Error> {
        self.signature.mismatch(rank, self.signature)
    }
}

/// Messages, which belong to no round.
impl Exchange<'_> {
    /// `bytes` must stay unchanged until a [`flush`](Self::flush).
    pub(super) fn send(&mut self, rank: u32, bytes: Bytes) -> Result<()> {
        self.operator.map_or(Ok(()), Operator::check)?;
        let transfer = self.messages.send(rank, bytes, self.signature.0)?;
        let pending = transfer.map(|transfer| Pending { transfer, rank, expected: None });
        self.pending.extend(pending);
        Ok(())
    }

    /// The message must fill `to`, and has done so after a flush.
    pub(super) fn receive_message(&mut self, rank: u32, to: Bytes) -> Result<()> {
        let transfer = self.messages.receive(rank, to)?;
        self.pending.push(Pending { transfer, rank, expected: Some(to.len()) });
        Ok(())
    }

    /// Waits for a message, and returns its length.
    pub(super) async fn fetch(&mut self, rank: u32, to: Bytes) -> Result<usize> {
        self.receive_message(rank, to)?;
        poll_fn(|_| self.poll_last()).await.map(|(_, len)| len)
    }

    /// Waits for all messages that are under way.
    #[inline(always)]
    pub(super) fn flush(&mut self) -> impl Future<Output = Result<()>> {
        poll_fn(
            #[inline(always)]
            |_| {
                if self.pending.is_empty() { Poll::Ready(Ok(())) } else { self.poll_all() }
            },
        )
    }

    fn poll_all(&mut self) -> Poll<Result<()>> {
        while !self.pending.is_empty() {
            let (Pending { rank, expected, .. }, len) = std::task::ready!(self.poll_last())?;
            if expected.is_some_and(|expected| expected != len) {
                return Poll::Ready(Err(self.mismatch(rank)));
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Ends the latest transfer, and gives the length that it got.
    fn poll_last(&mut self) -> Poll<Result<(Pending, usize)>> {
        let pending = *self.pending.last().expect("there is one");
        let mut result = self.messages.test(pending.transfer);
        if result.is_none()
            && let Err(error) = self.idle(pending.rank, None)
        {
            // Its last message may have come with the news that it has gone.
            result = Some(self.messages.test(pending.transfer).ok_or(error)?);
        }
        let Some(result) = result else { return Poll::Pending };
        self.pending.pop();
        let Arrived { len, signature } = result?;
        pending.expected.map_or(Ok(()), |_| self.check_signature(pending.rank, signature))?;
        Poll::Ready(Ok((pending, len)))
    }
}

/// Waiting, and the end.
impl Exchange<'_> {
    /// `look` gives a value, or the member that it waits for.
    #[inline(always)]
    fn wait_for_member<T>(
        &mut self,
        mut look: impl FnMut(&mut Slots<Boards>) -> Result<T, usize>,
    ) -> impl Future<Output = Result<T>> {
        poll_fn(
            #[inline(always)]
            move |_| loop {
                let member = match look(self.slots()) {
                    Ok(value) => return Poll::Ready(Ok(value)),
                    Err(member) => member,
                };
                let rank = self.shared.as_ref().map_or(0, |it| it.ranks[member]);
                let idle = self.idle(rank, Some(member));
                // It may have done its part just before it went, or before it could see this asleep.
                if look(self.slots()).err() == Some(member) {
                    return idle.map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending);
                }
            },
        )
    }

    /// Follows a poll in vain. Fails if the wait for `rank` cannot end.
    #[inline]
    fn idle(&mut self, rank: u32, member: Option<usize>) -> Result<()> {
        self.polls = self.polls.wrapping_add(1);
        if self.awaited.replace(rank) != Some(rank) {
            self.messages.note_wait(rank);
        }
        if self.has_sleepers {
            self.has_news.then(|| self.messages.note_activity());
            self.wake_sleepers();
            if self.messages.is_about_to_sleep() {
                member.inspect(|&member| self.slots().sleep_until(member));
                return self.check(rank);
            }
        }
        if self.polls.is_multiple_of(POLLS_PER_CHECK) { self.check(rank) } else { Ok(()) }
    }

    #[cold]
    fn check(&self, rank: u32) -> Result<()> {
        Ok(self.messages.check(rank)?)
    }

    #[inline]
    fn wake_sleepers(&mut self) {
        if std::mem::take(&mut self.has_news) {
            self.shared.iter().for_each(|shared| shared.wake_sleepers(self.messages));
        }
    }

    /// Tells the other ranks, and waits until no transfer uses the call's memory.
    pub(super) async fn abandon(&mut self, why: &Error) {
        let (messages, pending) = (self.messages, &mut self.pending);
        messages.give_up(why);
        pending.iter().for_each(|it| messages.cancel(it.transfer));
        poll_fn(|_| {
            pending.retain(|it| messages.test(it.transfer).is_none());
            if pending.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// No transfer may be under way.
    #[inline(always)]
    pub(super) fn finish(&mut self) {
        debug_assert!(self.pending.is_empty());
        if self.has_sleepers {
            self.wake_sleepers();
        }
    }
}
