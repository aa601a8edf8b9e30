//! One device's receives, and the messages that are being fetched for them.
//!
//! They are not posted in the engine, which needs a buffer first and fills it whatever was sent. Here a
//! message's type and length are seen before its bytes move. One that is refused stays where it is, and
//! one whose receive is dropped goes to the next.

use std::any::Any;
use std::collections::VecDeque;

use slotmap::SlotMap;
use zerocopy::IntoBytes;

use super::element::{Element, Names, Plain, zeros};
use crate::memory::Memory;
use crate::messaging::RequestId;
use crate::raw::{Envelope, Pattern, State, Status};
use crate::{Error, Peer, Result};

slotmap::new_key_type! {
    pub(super) struct Key;
}

/// Which messages a receive or a probe is for.
#[derive(Clone, Copy)]
pub(super) struct Filter {
    pub(super) pattern: Pattern,
    /// The only peer that can send one.
    pub(super) sender: Option<Peer>,
}

impl Filter {
    /// Fails if a message that is not there yet may never come.
    fn check(self, engine: &State) -> Result<()> {
        let peers = &engine.messenger.peers;
        match self.sender {
            Some(sender) => peers[sender].check(),
            // The news of a peer's end waits among the plain messages.
            None if engine.arrivals.is_empty() => Ok(()),
            None => peers.iter().try_for_each(|(_, peer)| match peer.check() {
                Err(Error::PeerLeft { .. }) => Ok(()),
                checked => checked,
            }),
        }
    }
}

/// A `Vec` of some type, and its bytes.
pub(super) struct Vector(Box<dyn Any>, Memory);

impl Vector {
    pub(super) fn of_bytes<T: Plain>(len: usize) -> Result<Self> {
        let mut elements = Box::new(zeros::<T>(len / size_of::<T>())?);
        let memory = Memory::on_host(&raw mut *elements.as_mut_bytes());
        Ok(Self(elements, memory))
    }

    pub(super) fn into_vec<T: Plain>(self) -> Vec<T> {
        *self.0.downcast().expect("the fingerprints were the same")
    }
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// The message must fill it.
    Borrowed(Memory),
    /// Made for a message of so many bytes.
    New(fn(usize) -> Result<Vector>),
}

#[derive(Clone, Copy)]
pub(super) struct Receive {
    pub(super) filter: Filter,
    pub(super) element: Element,
    pub(super) target: Target,
    /// It keeps its message from other receives. Otherwise that is anyone's until it is taken.
    pub(super) reserves: bool,
}

impl Receive {
    #[inline(always)]
    pub(super) fn suits(element: Element, message: &Status) -> bool {
        message.fingerprint == element.fingerprint && message.len.is_multiple_of(element.size)
    }

    fn check(&self, message: Status, engine: &mut State, names: &mut Names) -> Result<()> {
        let len = match self.target {
            Target::Borrowed(memory) => Some(memory.bytes.len()),
            Target::New(_) => None,
        };
        match Self::suits(self.element, &message) && len.is_none_or(|len| len == message.len) {
            true => Ok(()),
            false => Err(names.mismatch(engine, message, (self.element, len))),
        }
    }
}

/// A message that has left the engine's queue.
struct Fetch {
    status: Status,
    request: RequestId,
    is_over: bool,
    /// Nothing if it goes straight to its owner's borrowed memory.
    vector: Option<Vector>,
    owner: Option<Key>,
}

#[derive(Default)]
pub(super) struct Inbox {
    receives: SlotMap<Key, (Receive, Option<Error>)>,
    /// Those that have neither reserved a message nor failed, oldest first.
    unmatched: VecDeque<Key>,
    /// Oldest first.
    fetches: VecDeque<Fetch>,
    pub(super) names: Names,
}

impl Inbox {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.unmatched.is_empty() && self.fetches.is_empty()
    }

    pub(super) fn is_fetching(&self) -> bool {
        self.fetches.iter().any(|fetch| !fetch.is_over)
    }

    /// # Safety
    /// A borrowed target must stay writable, and otherwise unused, until [`take`](Self::take) has given
    /// something. Its receive must reserve, and must not be [cancelled](Self::cancel).
    pub(super) unsafe fn post(&mut self, receive: Receive) -> Key {
        let key = self.receives.insert((receive, None));
        self.unmatched.push_back(key);
        key
    }

    /// Finds messages for the receives, and says whether any may have become ready.
    pub(super) fn advance(&mut self, engine: &mut State) -> bool {
        let (mut has_news, mut unmatched) = (false, std::mem::take(&mut self.unmatched));
        unmatched.retain(|&key| {
            let receive = self.receives[key].0;
            match self.fetch_for(&receive, engine) {
                Ok(Some(index)) if receive.reserves => self.fetches[index].owner = Some(key),
                Ok(_) => return true,
                Err(error) => self.receives[key].1 = Some(error),
            }
            has_news = true;
            false
        });
        self.unmatched = unmatched;
        for fetch in self.fetches.iter_mut().filter(|fetch| !fetch.is_over) {
            fetch.is_over = !engine.messenger.requests.is_running(fetch.request);
            has_news |= fetch.is_over;
        }
        has_news
    }

    fn unowned(&self, pattern: Pattern) -> Option<usize> {
        self.fetches.iter().position(|it| it.owner.is_none() && pattern.accepts(it.status.envelope))
    }

    /// The message that a new receive would get. It must follow an [`advance`](Self::advance) at once.
    pub(super) fn probe(&self, filter: Filter, engine: &mut State) -> Result<Option<Status>> {
        let fetched = self.unowned(filter.pattern).map(|index| self.fetches[index].status);
        match fetched.or_else(|| engine.probe(filter.pattern)) {
            None => filter.check(engine).map(|()| None),
            found => Ok(found),
        }
    }

    /// The index of the fetch that `receive` would get, which this may start.
    fn fetch_for(&mut self, receive: &Receive, engine: &mut State) -> Result<Option<usize>> {
        let Some(status) = self.probe(receive.filter, engine)? else { return Ok(None) };
        receive.check(status, engine, &mut self.names)?;
        if let found @ Some(_) = self.unowned(receive.filter.pattern) {
            return Ok(found);
        }
        let (memory, vector) = match receive.target {
            Target::Borrowed(memory) => (memory, None),
            Target::New(allocate) => allocate(status.len).map(|it| (it.1, Some(it)))?,
        };
        // SAFETY: the poster vouches for borrowed memory, and a fetch keeps its vector until it is over.
        let request = unsafe { engine.receive_oldest(receive.filter.pattern, memory) };
        self.fetches.push_back(Fetch { status, request, is_over: false, vector, owner: None });
        Ok(Some(self.fetches.len() - 1))
    }

    /// Ends a receive, if it can end. One without a message ends by an `interruption`.
    pub(super) fn take(
        &mut self,
        key: Key,
        engine: &mut State,
        interruption: Result<()>,
    ) -> Option<Result<(Status, Option<Vector>)>> {
        let (receive, failure) = self.receives[key].clone();
        let index = match (failure, receive.reserves) {
            (Some(error), _) => Err(error),
            (_, true) => Ok(self.fetches.iter().position(|fetch| fetch.owner == Some(key))),
            (_, false) => self.take_unowned(&receive, engine),
        };
        let result = match index {
            Ok(Some(index)) if !self.fetches[index].is_over => return None,
            Ok(Some(index)) => deliver(self.fetches.remove(index)?, receive.target, engine),
            Ok(None) => Err(interruption.err()?),
            Err(error) => Err(error),
        };
        self.cancel(key);
        Some(result)
    }

    fn take_unowned(&mut self, receive: &Receive, engine: &mut State) -> Result<Option<usize>> {
        let Some(index) = self.unowned(receive.filter.pattern) else { return Ok(None) };
        receive.check(self.fetches[index].status, engine, &mut self.names).map(|()| Some(index))
    }

    /// Whether [`take`](Self::take) would end a receive that reserves.
    pub(super) fn is_ready(&self, key: Key) -> bool {
        self.receives[key].1.is_some()
            || self.fetches.iter().any(|fetch| fetch.owner == Some(key) && fetch.is_over)
    }

    /// Has a receive fail, unless it has its message. It must still be taken.
    pub(super) fn call_off(&mut self, key: Key) {
        if self.stop_matching(key) {
            self.receives[key].1 = Some(Error::Cancelled);
        }
    }

    /// False if it has stopped already.
    fn stop_matching(&mut self, key: Key) -> bool {
        let index = self.unmatched.iter().position(|&other| other == key);
        index.and_then(|index| self.unmatched.remove(index)).is_some()
    }

    /// Its message, if it has one, is left for the next receive.
    pub(super) fn cancel(&mut self, key: Key) {
        self.receives.remove(key);
        if !self.stop_matching(key)
            && let Some(fetch) = self.fetches.iter_mut().find(|it| it.owner == Some(key))
        {
            fetch.owner = None;
        }
    }

    /// Finds no more messages for any receive.
    pub(super) fn close(&mut self) {
        self.unmatched.clear();
    }

    /// Drops the unwanted messages that have been fetched. No receive may be left to take them.
    pub(super) fn discard(&mut self, engine: &mut State, is_unwanted: impl Fn(Envelope) -> bool) {
        self.fetches.retain(|fetch| {
            let goes = fetch.is_over && is_unwanted(fetch.status.envelope);
            goes.then(|| engine.messenger.requests.disown(fetch.request)).is_none()
        });
    }
}

fn deliver(fetch: Fetch, target: Target, engine: &mut State) -> Result<(Status, Option<Vector>)> {
    engine.messenger.requests.claim(fetch.request).0.result?;
    if let (Target::Borrowed(to), Some(Vector(_, from))) = (target, &fetch.vector) {
        // SAFETY: the poster vouches for the target, which was found to be as long.
        unsafe { engine.rma.gpu.copy_now(*from, to) }?;
    }
    Ok((fetch.status, fetch.vector))
}
