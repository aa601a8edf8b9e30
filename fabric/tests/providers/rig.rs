//! Two endpoints on loopback, driven by one thread.

use std::net::Ipv4Addr;
use std::pin::Pin;
use std::time::Duration;
use std::{ptr, thread};

use bytelane_fabric::{
    Access, AddressVector, Buffer, Completion, CompletionQueue, Context, Domain, Endpoint, Failure,
    Offer, Peer, Polled, Posted, Query, Region, Remote, Result, Waiting,
};
use bytelane_tests::{limited_to, skip};

const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Runs `case` with the loopback offer of the first provider that exists, within the time limit.
pub fn run(providers: &'static [&str], case: fn(&Offer)) {
    limited_to(TIME_LIMIT, move || match providers.iter().find_map(|provider| find(provider)) {
        Some(offer) => case(&offer),
        None => skip(&format!("libfabric lacks {providers:?}")),
    });
}

fn find(provider: &str) -> Option<Offer> {
    let plain = Query::new().provider(provider).source(Ipv4Addr::LOCALHOST.into());
    let offer = [plain.clone().atomics(), plain]
        .iter()
        .flat_map(|query| query.offers().unwrap())
        .find(|offer| offer.provider() == provider)?;
    assert_eq!(offer.ip(), Some(Ipv4Addr::LOCALHOST.into()), "nothing may open off loopback");
    Some(offer)
}

/// A context that is never freed, so that it outlives any operation.
pub fn context() -> Pin<&'static Context> {
    Pin::static_ref(Box::leak(Box::default()))
}

/// Registered memory that is never freed, for the same reason.
pub struct Memory {
    bytes: *mut [u8],
    pub region: Region,
}

impl Memory {
    pub fn new(endpoint: &Endpoint, contents: &[u8], key: u64) -> Result<Self> {
        let words = vec![0_u64; contents.len().div_ceil(8)].leak();
        let bytes = ptr::slice_from_raw_parts_mut(words.as_mut_ptr().cast::<u8>(), contents.len());
        // SAFETY: the memory is long enough and leaked, and is reached only through this pointer.
        let region = unsafe {
            (*bytes).copy_from_slice(contents);
            Region::register(endpoint, bytes, Access::Remote, key)
        }?;
        Ok(Self { bytes, region })
    }

    pub fn whole(&self) -> Buffer {
        self.region.buffer(0..self.bytes.len()).unwrap()
    }

    pub fn at(&self, peer: Peer, offset: u64) -> Remote {
        Remote { peer, key: self.region.key(), address: self.region.base() + offset }
    }

    pub fn contents(&self) -> Vec<u8> {
        // SAFETY: the cases look only between operations.
        unsafe { (*self.bytes).to_vec() }
    }
}

pub struct Side {
    pub endpoint: Endpoint,
    pub peers: AddressVector,
    pub queue: CompletionQueue,
    pub completed: Vec<Completion>,
    pub failed: Vec<Failure>,
}

impl Side {
    pub fn open(offer: &Offer, waiting: Waiting) -> Self {
        let domain = Domain::open(offer).unwrap();
        let peers = AddressVector::open(&domain).unwrap();
        let queue = CompletionQueue::open(&domain, 256, waiting).unwrap();
        let endpoint = Endpoint::open(&domain, &peers, &queue).unwrap();
        assert_eq!(endpoint.name().unwrap()[4..8], Ipv4Addr::LOCALHOST.octets());
        Self { endpoint, peers, queue, completed: Vec::new(), failed: Vec::new() }
    }

    pub fn memory(&self, contents: &[u8], key: u64) -> Memory {
        Memory::new(&self.endpoint, contents, key).unwrap()
    }

    pub fn post_receive(&self, into: Buffer) -> Pin<&'static Context> {
        let context = context();
        // SAFETY: the cases' memory is leaked, and left alone until the completion.
        assert_eq!(unsafe { self.endpoint.receive(into, context) }, Ok(Posted::Accepted));
        context
    }

    pub fn progress(&mut self) {
        match self.queue.read().unwrap() {
            Polled::Completed(batch) => self.completed.extend(batch),
            Polled::Failed(failure) => self.failed.push(failure),
        }
    }

    pub fn completion(&self, context: Pin<&Context>) -> Option<&Completion> {
        self.completed.iter().find(|completion| ptr::eq(completion.context(), &*context))
    }
}

pub struct Pair {
    pub origin: Side,
    pub target: Side,
    /// The target, as the origin names it.
    pub peer: Peer,
}

impl Pair {
    pub fn open(offer: &Offer, waiting: Waiting) -> Self {
        let (origin, target) = (Side::open(offer, waiting), Side::open(offer, waiting));
        target.peers.insert(&origin.endpoint.name().unwrap()).unwrap();
        let peer = origin.peers.insert(&target.endpoint.name().unwrap()).unwrap();
        Self { origin, target, peer }
    }

    pub fn until(&mut self, mut done: impl FnMut(&Self) -> bool) {
        while !done(self) {
            self.target.progress();
            self.origin.progress();
            thread::yield_now();
        }
    }

    /// Retries until the origin accepts the operation.
    pub fn post(&mut self, post: impl Fn(&Endpoint) -> Result<Posted>) {
        self.until(|pair| post(&pair.origin.endpoint).unwrap() == Posted::Accepted);
    }

    /// Posts an operation from the origin, and waits for its success.
    pub fn perform(&mut self, post: impl Fn(&Endpoint, Pin<&Context>) -> Result<Posted>) {
        let context = context();
        self.post(|endpoint| post(endpoint, context));
        self.until(|pair| {
            assert!(pair.origin.failed.is_empty(), "{:?}", pair.origin.failed);
            pair.origin.completion(context).is_some()
        });
    }

    pub fn inject(&mut self, message: &[u8]) {
        let peer = self.peer;
        // SAFETY: the peer is from the origin's address vector.
        self.post(|endpoint| unsafe { endpoint.inject(peer, message) });
    }

    /// Waits for one of the target's receives, and yields its length.
    pub fn received(&mut self, context: Pin<&Context>) -> usize {
        self.until(|pair| pair.target.completion(context).is_some());
        self.target.completion(context).unwrap().received().unwrap()
    }
}
