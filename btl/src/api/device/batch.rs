//! Sending many messages in one call. To another node, short ones share frames.

use super::wire::{self, Tag};
use super::{Device, Endpoint, State};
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
        if !self.state.is_remote(to) {
            return messages
                .try_for_each(|(tag, bytes)| send_one(self, to, tag, bytes).map(|()| *sent += 1));
        }
        let (mut messages, mut run) = (messages.fuse(), [(Tag::new(0), &[][..]); RUN]);
        while let len @ 1.. = run.iter_mut().zip(&mut messages).map(|(to, from)| *to = from).count()
        {
            let mut rest = &run[..len];
            while let Some(&(tag, bytes)) = rest.first() {
                let count = match self.state.send_together(to, rest) {
                    0 => send_one(self, to, tag, bytes).map(|()| 1)?,
                    count => count,
                };
                (*sent, rest) = (*sent + count, &rest[count..]);
            }
        }
        Ok(())
    }
}

impl State {
    fn is_remote(&mut self, to: Endpoint) -> bool {
        self.peer(to).is_ok_and(|peer| self.raw.is_remote(peer))
    }

    fn send_together(&mut self, to: Endpoint, messages: &[(Tag, &[u8])]) -> usize {
        let limit = self.eager_limit;
        let short = messages.iter().take_while(move |(_, bytes)| bytes.len() <= limit);
        let short = short.map(|(tag, bytes)| Outgoing::new(tag.on(wire::WHOLE), &[], bytes));
        self.known_peer(to).map_or(0, |peer| self.raw.send_together(peer, short))
    }
}
