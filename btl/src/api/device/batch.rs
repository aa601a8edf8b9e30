//! Sending many messages in one call. To another node, short ones share frames.

use super::{Device, Endpoint, Tag};
use crate::messaging::Channel;
use crate::transport::Outgoing;
use crate::{Error, Result};

/// How many messages are taken from the caller before any of them is sent.
const RUN: usize = 128;

impl Device {
    /// [`send`](Self::send)s each message in turn. To another node, this is many times faster than
    /// a call for each.
    pub fn send_batch<'a>(
        &mut self,
        to: impl Into<Endpoint>,
        messages: impl IntoIterator<Item = (Tag, &'a [u8])>,
    ) -> Result<()> {
        self.send_each(to.into(), messages.into_iter(), &mut 0, Self::send)
    }

    /// Sends as many of the first messages as can go now, and returns how many did. An error other
    /// than a lack of room is returned if the very first message meets it.
    pub fn try_send_batch<'a>(
        &mut self,
        to: impl Into<Endpoint>,
        messages: impl IntoIterator<Item = (Tag, &'a [u8])>,
    ) -> Result<usize> {
        let mut sent = 0;
        match self.send_each(to.into(), messages.into_iter(), &mut sent, Self::try_send) {
            Err(error) if sent == 0 && !matches!(error, Error::Full) => Err(error),
            _ => Ok(sent),
        }
    }

    /// Stops at the first error of `send_one`, which gets each message that cannot go with others.
    fn send_each<'a>(
        &mut self,
        to: Endpoint,
        mut messages: impl Iterator<Item = (Tag, &'a [u8])>,
        sent: &mut usize,
        send_one: impl Fn(&mut Self, Endpoint, Tag, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let peer = self.state.peer(to).ok();
        let batches =
            |peer: &_| self.state.raw.fast_path().messenger.peers[*peer].route.capabilities.batches;
        let Some(peer) = peer.filter(batches) else {
            return messages
                .try_for_each(|(tag, bytes)| send_one(self, to, tag, bytes).map(|()| *sent += 1));
        };
        let (mut messages, mut run) = (messages.fuse(), [(Tag::new(0), &[][..]); RUN]);
        while let len @ 1.. = run.iter_mut().zip(&mut messages).map(|(to, from)| *to = from).count()
        {
            let mut rest = &run[..len];
            while let Some(&(tag, bytes)) = rest.first() {
                let limit = self.state.eager_limit;
                let short = |nth: usize| {
                    let &(tag, bytes) = rest.get(nth).filter(|(_, bytes)| bytes.len() <= limit)?;
                    Some(Outgoing::new(Channel::Plain.label(tag.get()), &[], bytes))
                };
                let together = self.state.raw.state().messenger.send_batch(peer, short);
                let count = match together {
                    0 => send_one(self, to, tag, bytes).map(|()| 1)?,
                    count => count,
                };
                (*sent, rest) = (*sent + count, &rest[count..]);
            }
        }
        Ok(())
    }
}
