//! An engine and its first device, with calls that wait.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{process, thread};

use bytelane::modex::ProcessName;
use bytelane::raw::{Completion, Device, Engine, Event, Message};
use bytelane::settings::Source;
use bytelane::{Address, Error, Peer, Settings};

/// How long one step of a test may take.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub type Changes = &'static [(&'static str, &'static str)];

/// Sends everything through libfabric, over loopback.
pub const NETWORK: Changes = &[("shared_memory", "off"), ("interfaces", "lo")];
pub const RXM: Changes = &[NETWORK[0], NETWORK[1], ("providers", "tcp;ofi_rxm")];
/// For the guest of `scripts/with-soft-roce`.
pub const VERBS: Changes = &[NETWORK[0], ("providers", "verbs;ofi_rxm")];

/// Repeats `attempt` until it yields something. `what` completes "waiting for ...".
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::yield_now();
    }
}

/// Message `number` of a series of mixed lengths.
pub fn numbered(number: usize) -> Vec<u8> {
    let words = [1, 7, 100, 4000][number % 4];
    (number as u64).to_le_bytes().repeat(words)
}

pub struct Node {
    pub engine: Engine,
    pub device: Device,
}

impl Node {
    pub fn start(changes: &[(&str, &str)]) -> Self {
        Self::first_of(1, changes)
    }

    /// One for each device of a new engine.
    pub fn with_devices(devices: u16, changes: &[(&str, &str)]) -> Vec<Self> {
        let first = Self::first_of(devices, changes);
        let engine = first.engine.clone();
        let node = |index| Self { engine: engine.clone(), device: engine.device(index).unwrap() };
        [first].into_iter().chain((1..devices).map(node)).collect()
    }

    /// The other devices stay unopened.
    pub fn first_of(devices: u16, changes: &[(&str, &str)]) -> Self {
        static RANKS: AtomicU32 = AtomicU32::new(0);
        let rank = RANKS.fetch_add(1, Ordering::Relaxed);
        let mut settings = Settings::default();
        for (name, value) in changes {
            settings.set(name, value, Source::Program).unwrap();
        }
        let name = ProcessName { job: process::id().into(), rank };
        let engine = Engine::builder(name, settings).devices(devices).start().unwrap();
        Self { device: engine.device(0).unwrap(), engine }
    }

    pub fn address(&self) -> Address {
        Address::new(self.engine.record(), self.device.name().index).unwrap()
    }

    pub fn connect(&mut self, address: &Address) -> Peer {
        self.device.connect(address).unwrap()
    }

    /// False if there is no room.
    pub fn try_send(&mut self, peer: Peer, bytes: &[u8]) -> bool {
        match self.device.send(peer, 0, &[], bytes) {
            Ok(()) => true,
            Err(Error::Full) => false,
            Err(error) => panic!("{error}"),
        }
    }

    #[track_caller]
    pub fn send(&mut self, peer: Peer, bytes: &[u8]) {
        wait_for("room to send", || self.try_send(peer, bytes).then_some(()));
    }

    /// Sends [`numbered`] messages until there is no room, and returns how many.
    pub fn fill(&mut self, peer: Peer) -> usize {
        self.send(peer, &numbered(0));
        (1..).find(|&number| !self.try_send(peer, &numbered(number))).unwrap()
    }

    #[track_caller]
    pub fn event(&mut self) -> Event {
        wait_for("an event", || self.device.poll())
    }

    /// Copies a message of this device's, and releases it.
    pub fn open(&mut self, message: Message) -> (Peer, Vec<u8>) {
        // SAFETY: it has not been released, and is not used afterwards.
        unsafe {
            let opened = (message.peer(), (*message.bytes()).to_vec());
            self.device.release(message);
            opened
        }
    }

    #[track_caller]
    pub fn receive(&mut self) -> (Peer, Vec<u8>) {
        match self.event() {
            Event::Message(message) => self.open(message),
            event => panic!("expected a message, not {event:?}"),
        }
    }

    #[track_caller]
    pub fn expect_numbered(&mut self, numbers: std::ops::Range<usize>) {
        for number in numbers {
            assert!(self.receive().1 == numbered(number), "message {number} is wrong");
        }
    }

    #[track_caller]
    pub fn completion(&mut self) -> Completion {
        match self.event() {
            Event::Completion(completion) => completion,
            event => panic!("expected a completion, not {event:?}"),
        }
    }
}
