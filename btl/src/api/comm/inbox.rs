//! One device's receives, and the messages that are being fetched for them.
//!
//! They are not posted in the engine, which needs a buffer first and fills it whatever was sent. Here a
//! message's type and length are seen before its bytes move. One that is refused stays where it is, and
//! one whose receive is dropped goes to the next.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::mem;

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

/// A message's status, and its vector unless it went to borrowed memory.
pub(super) type Received = Result<(Status, Option<Vector>)>;

/// A message that has left the engine's queue.
struct Fetch {
    /// Its place in the order of arrival.
    number: u64,
    status: Status,
    request: RequestId,
    /// Nothing if it goes straight to its receive's borrowed memory.
    vector: Option<Vector>,
}

impl Fetch {
    fn is_over(&self, engine: &State) -> bool {
        !engine.messenger.requests.is_running(self.request)
    }

    fn deliver(self, target: Target, engine: &mut State) -> Received {
        engine.messenger.requests.claim(self.request).0.result?;
        if let (Target::Borrowed(to), Some(Vector(_, from))) = (target, &self.vector) {
            // SAFETY: the poster vouches for the target, which was found to be as long.
            unsafe { engine.rma.gpu.copy_now(*from, to) }?;
        }
        Ok((self.status, self.vector))
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    /// Each with its message or its failure, once it has one.
    receives: SlotMap<Key, (Receive, Option<Result<Fetch>>)>,
    /// Those that have neither, oldest first.
    unmatched: VecDeque<Key>,
    /// The fetches that belong to no receive, by their numbers.
    spares: BTreeMap<u64, Fetch>,
    /// Those that nobody will receive, until they are over.
    unwanted: Vec<Fetch>,
    /// The requests of all fetches that are not known to be over.
    running: Vec<RequestId>,
    /// How many messages the engine had stored at the last advance.
    stored: u64,
    /// A receive has been posted since then, or has given up its message.
    has_changed: bool,
    pub(super) names: Names,
}

impl Inbox {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.unmatched.is_empty() && self.spares.is_empty() && !self.is_fetching()
    }

    #[inline(always)]
    pub(super) fn is_fetching(&self) -> bool {
        !self.running.is_empty()
    }

    /// # Safety
    /// A borrowed target must stay writable, and otherwise unused, until [`take`](Self::take) has given
    /// something. Its receive must not be [cancelled](Self::cancel) once it may have a message.
    pub(super) unsafe fn post(&mut self, receive: Receive) -> Key {
        let key = self.receives.insert((receive, None));
        self.unmatched.push_back(key);
        self.has_changed = true;
        key
    }

    /// Those of the receives that have no message.
    pub(super) fn filters(&self) -> impl Iterator<Item = Filter> {
        self.unmatched.iter().map(|&key| self.receives[key].0.filter)
    }

    /// Finds messages for the receives, and says whether any receive may have become ready.
    pub(super) fn advance(&mut self, engine: &mut State) -> bool {
        // The news of a peer's end waits among the plain messages.
        let concerns_all = mem::take(&mut self.has_changed) || !engine.arrivals.is_empty();
        let has_arrivals = mem::replace(&mut self.stored, engine.matcher.stored()) != self.stored;
        let (mut index, waiting) = (0, self.unmatched.len());
        while (concerns_all || (has_arrivals && engine.matcher.has_tagged()))
            && let Some(&key) = self.unmatched.get(index)
        {
            let receive = self.receives[key].0;
            // SAFETY: its poster vouches for the target.
            self.receives[key].1 = unsafe { self.fetch_for(&receive, engine) }.transpose();
            match self.receives[key].1 {
                Some(_) => _ = self.unmatched.remove(index),
                None => index += 1,
            }
        }
        let fetching = self.running.len();
        self.running.retain(|&request| engine.messenger.requests.is_running(request));
        self.drop_unwanted(engine);
        has_arrivals || self.unmatched.len() < waiting || self.running.len() < fetching
    }

    /// The message that a new receive would get, and its number. It must follow an
    /// [`advance`](Self::advance) at once.
    pub(super) fn probe(
        &self,
        filter: Filter,
        engine: &mut State,
    ) -> Result<Option<(u64, Status)>> {
        let spare = self.spares.values().find(|it| filter.pattern.accepts(it.status.envelope));
        let found = spare.map(|it| (it.number, it.status)).into_iter();
        match found.chain(engine.matcher.probe_numbered(filter.pattern)).min_by_key(|it| it.0) {
            None => filter.check(engine).map(|()| None),
            found => Ok(found),
        }
    }

    /// Takes the fetch that `receive` would get, which this may start.
    ///
    /// # Safety
    /// A borrowed target must stay writable, and otherwise unused, until the fetch is over.
    unsafe fn fetch_for(&mut self, receive: &Receive, engine: &mut State) -> Result<Option<Fetch>> {
        let Some((number, status)) = self.probe(receive.filter, engine)? else { return Ok(None) };
        receive.check(status, engine, &mut self.names)?;
        if let spare @ Some(_) = self.spares.remove(&number) {
            return Ok(spare);
        }
        let (memory, vector) = match receive.target {
            Target::Borrowed(memory) => (memory, None),
            Target::New(allocate) => allocate(status.len).map(|it| (it.1, Some(it)))?,
        };
        // SAFETY: the caller's promise, and a fetch keeps its vector until it is over.
        let request = unsafe { engine.receive_oldest(receive.filter.pattern, memory) };
        self.running.push(request);
        Ok(Some(Fetch { number, status, request, vector }))
    }

    /// Ends a receive, if it can end. One without a message ends by an `interruption`.
    pub(super) fn take(
        &mut self,
        key: Key,
        engine: &mut State,
        interruption: Result<()>,
    ) -> Option<Received> {
        if self.receives[key].1.is_none() {
            self.fail(key, interruption.err()?);
        }
        self.is_ready(key, engine).then_some(())?;
        let (receive, fetch) = self.receives.remove(key)?;
        Some(fetch?.and_then(|fetch| fetch.deliver(receive.target, engine)))
    }

    /// Receives a `Vec` if all its bytes are here. Otherwise it only has them fetched, for any receive.
    /// It must follow an [`advance`](Self::advance) at once.
    pub(super) fn try_take<T: Plain>(
        &mut self,
        filter: Filter,
        engine: &mut State,
    ) -> Option<Received> {
        let target = Target::New(Vector::of_bytes::<T>);
        let receive = Receive { filter, element: Element::of::<T>(), target };
        // SAFETY: nothing is borrowed.
        match unsafe { self.fetch_for(&receive, engine) }.transpose()? {
            Ok(fetch) if !fetch.is_over(engine) => {
                self.spares.insert(fetch.number, fetch);
                None
            }
            fetch => Some(fetch.and_then(|fetch| fetch.deliver(target, engine))),
        }
    }

    /// The receive, if it is first in line and nothing else here needs the device.
    #[inline]
    pub(super) fn first_in_line(&self, key: Key) -> Option<Receive> {
        let is_first = self.unmatched.front() == Some(&key);
        (is_first && self.spares.is_empty() && !self.is_fetching()).then(|| self.receives[key].0)
    }

    /// Whether [`take`](Self::take) would end it.
    pub(super) fn is_ready(&self, key: Key, engine: &State) -> bool {
        let outcome = self.receives[key].1.as_ref();
        outcome.is_some_and(|it| it.as_ref().map_or(true, |fetch| fetch.is_over(engine)))
    }

    /// Has a receive fail, unless it has its message. It must still be taken.
    pub(super) fn fail(&mut self, key: Key, error: Error) {
        if self.receives[key].1.is_none() {
            self.stop_matching(key);
            self.receives[key].1 = Some(Err(error));
        }
    }

    fn stop_matching(&mut self, key: Key) {
        let index = self.unmatched.iter().position(|&other| other == key);
        index.and_then(|index| self.unmatched.remove(index));
    }

    /// Its message, if it has one, is left for the next receive.
    pub(super) fn cancel(&mut self, key: Key) {
        match self.receives.remove(key).and_then(|(_, fetch)| fetch) {
            Some(Ok(fetch)) => {
                self.spares.insert(fetch.number, fetch);
                self.has_changed = true;
            }
            Some(Err(_)) => {}
            None => self.stop_matching(key),
        }
    }

    /// Finds no more messages for any receive.
    pub(super) fn close(&mut self) {
        self.unmatched.clear();
    }

    /// Drops the unwanted messages that belong to no receive.
    pub(super) fn discard(&mut self, engine: &mut State, is_unwanted: impl Fn(Envelope) -> bool) {
        let spares = mem::take(&mut self.spares).into_iter();
        let (unwanted, kept): (BTreeMap<_, _>, _) =
            spares.partition(|(_, fetch)| is_unwanted(fetch.status.envelope));
        self.spares = kept;
        self.unwanted.extend(unwanted.into_values());
        self.drop_unwanted(engine);
    }

    fn drop_unwanted(&mut self, engine: &mut State) {
        self.unwanted.retain(|fetch| {
            fetch.is_over(engine).then(|| engine.messenger.requests.disown(fetch.request)).is_none()
        });
    }
}
