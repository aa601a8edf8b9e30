//! The requests of one connection, from their posting until their end has been reported.

use slab::Slab;

use crate::error::{Error, Result};

/// The most buffers in one receive.
pub(crate) const MAX_GROUP: usize = 8;

/// NCCL keeps this many receives in flight, and the sends for all their buffers.
pub(super) const MAX_RECEIVES: usize = 32;
pub(crate) const MAX_SENDS: usize = MAX_RECEIVES * MAX_GROUP;

/// Names a request within its connection.
pub(crate) type Slot = u8;

/// How many bytes a request has moved, for each of its buffers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sizes {
    sizes: [usize; MAX_GROUP],
    count: usize,
}

impl FromIterator<usize> for Sizes {
    fn from_iter<I: IntoIterator<Item = usize>>(sizes: I) -> Self {
        let mut all = Self::default();
        for size in sizes {
            all.sizes[all.count] = size;
            all.count += 1;
        }
        all
    }
}

impl Sizes {
    pub(crate) fn as_slice(&self) -> &[usize] {
        &self.sizes[..self.count]
    }
}

enum Request<T> {
    Open(T),
    Ended(Result<Sizes>),
}

/// `T` is what an open request keeps.
pub(super) struct Requests<T> {
    slots: Slab<Request<T>>,
    /// Why the connection carries nothing more.
    error: Option<Error>,
}

impl<T> Default for Requests<T> {
    fn default() -> Self {
        Self { slots: Slab::new(), error: None }
    }
}

impl<T> Requests<T> {
    /// None if there are `limit` already. On a broken connection the request ends at once: NCCL's
    /// own networks, too, report a peer's going only when a request is tested.
    pub(super) fn add(&mut self, request: T, limit: usize) -> Option<Slot> {
        let request =
            self.error.clone().map_or(Request::Open(request), |it| Request::Ended(Err(it)));
        (self.slots.len() < limit).then(|| self.slots.insert(request) as Slot)
    }

    pub(super) fn open(&mut self, slot: Slot) -> Option<&mut T> {
        match self.slots.get_mut(slot.into())? {
            Request::Open(request) => Some(request),
            Request::Ended(_) => None,
        }
    }

    pub(super) fn all_open(&self) -> impl Iterator<Item = (Slot, &T)> {
        self.slots.iter().filter_map(|(slot, request)| match request {
            Request::Open(request) => Some((slot as Slot, request)),
            Request::Ended(_) => None,
        })
    }

    pub(super) fn end(&mut self, slot: Slot, result: Result<Sizes>) {
        self.slots[slot.into()] = Request::Ended(result);
    }

    /// Fails later requests, and the open ones that `is_waiting` picks. True the first time.
    pub(super) fn fail(&mut self, why: &Error, is_waiting: impl Fn(&T) -> bool) -> bool {
        for (_, request) in &mut self.slots {
            if matches!(request, Request::Open(open) if is_waiting(open)) {
                *request = Request::Ended(Err(why.clone()));
            }
        }
        let is_news = self.error.is_none();
        self.error.get_or_insert_with(|| why.clone());
        is_news
    }

    /// None while the request is open. Once this has reported its end, the slot is free.
    pub(super) fn collect(&mut self, slot: Slot) -> Result<Option<Sizes>> {
        if self.open(slot).is_some() {
            return Ok(None);
        }
        match self.slots.try_remove(slot.into()) {
            Some(Request::Ended(result)) => result.map(Some),
            _ => Err(Error::Misuse("a request was tested after its end".into())),
        }
    }
}

/// A message's length, unless its receive had no room for it.
pub(super) fn fit(len: usize, capacity: usize) -> Result<usize> {
    if len <= capacity {
        return Ok(len);
    }
    Err(Error::Usage(format!(
        "a message of {len} bytes was sent to a receive of {capacity}; check that all ranks make \
         the same calls with the same counts and NCCL settings"
    )))
}
