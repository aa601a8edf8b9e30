//! An engine for tests to send malformed things to. Each layer's `malformed` module has those tests.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use bytelane_modex::ProcessName;

use crate::raw::{Device, Engine, Event, Registration};
use crate::settings::Source;
use crate::transport::{Label, Outgoing, Remote};
use crate::{Address, Error, Peer, Settings};

pub(crate) type Changes = &'static [(&'static str, &'static str)];

pub(crate) const SHARED_MEMORY: Changes = &[];
pub(crate) const NETWORK: Changes = &[("shared_memory", "off"), ("interfaces", "lo")];

pub(crate) const REGION_LEN: usize = 32 << 10;

/// In words. As much again lies on either side, and is not offered.
const REGION: Range<usize> = REGION_LEN / 8..2 * REGION_LEN / 8;
const UNTOUCHED: u64 = 0xa5a5_a5a5_a5a5_a5a5;

#[track_caller]
pub(crate) fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(20), "gave up waiting");
        thread::sleep(Duration::from_micros(10));
    }
}

pub(crate) fn new_name() -> ProcessName {
    static RANKS: AtomicU32 = AtomicU32::new(0);
    ProcessName { job: 1, rank: RANKS.fetch_add(1, Ordering::Relaxed) }
}

pub(crate) fn settings(changes: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    changes.iter().for_each(|(name, text)| settings.set(name, text, Source::Program).unwrap());
    settings
}

pub(crate) struct Victim {
    region: Registration,
    pub(crate) device: Device,
    engine: Engine,
    memory: Vec<u64>,
}

impl Victim {
    pub(crate) fn start(changes: &[(&str, &str)]) -> Self {
        let engine = Engine::builder(new_name(), settings(changes)).start().unwrap();
        let mut memory = vec![UNTOUCHED; 3 * REGION.len()];
        let start = memory.as_mut_ptr().wrapping_add(REGION.start).cast();
        // SAFETY: the memory is dropped last.
        let region =
            unsafe { engine.register(std::ptr::slice_from_raw_parts_mut(start, REGION_LEN)) };
        Self { region: region.unwrap(), device: engine.device(0).unwrap(), engine, memory }
    }

    pub(crate) fn address(&self) -> Address {
        Address::new(self.engine.record(), 0).unwrap()
    }

    pub(crate) fn region(&self) -> Remote {
        self.region.start()
    }

    pub(crate) fn send(&mut self, peer: Peer, label: Label, bytes: &[u8]) {
        wait_for(|| {
            match self.device.state().messenger.send(peer, &Outgoing::new(label, bytes, &[])) {
                Err(Error::Full) => None,
                sent => Some(sent),
            }
        })
        .unwrap();
    }

    /// The next message's bytes, or the next fault.
    pub(crate) fn poll(&mut self) -> Option<Result<Vec<u8>, Error>> {
        match self.device.poll()? {
            // SAFETY: it is this device's, and is copied before it is released.
            Event::Message(message) => unsafe {
                let bytes = (*message.bytes()).to_vec();
                self.device.release(message);
                Some(Ok(bytes))
            },
            Event::Fault(error) => Some(Err(error)),
            Event::Completion(_) | Event::PeerGone(..) => None,
        }
    }

    #[track_caller]
    pub(crate) fn expect_fault(&mut self, about: &str) {
        let fault = wait_for(|| self.poll()).unwrap_err();
        assert!(matches!(&fault, Error::Malformed(what) if what.contains(about)), "{fault}");
    }

    /// Checks that a new peer is served, and that nothing beside the region has changed.
    pub(crate) fn assert_unharmed(mut self) {
        let mut friend = Engine::builder(new_name(), self.engine.settings().clone())
            .start()
            .and_then(|engine| engine.device(0))
            .unwrap();
        let peer = friend.connect(&self.address()).unwrap();
        wait_for(|| friend.send(peer, 0, b"friend", &[]).ok());
        wait_for(|| self.poll()?.ok().filter(|bytes| bytes == b"friend"));
        let mut beside = self.memory[..REGION.start].iter().chain(&self.memory[REGION.end..]);
        assert!(beside.all(|&word| word == UNTOUCHED), "a write was out of bounds");
    }
}
