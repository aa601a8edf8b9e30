//! A device's transport to itself.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{
    Arrival, Capabilities, Host, Label, Operation, OperationId, Outgoing, Started, Transport, shm,
};
use crate::memory::BounceBuffers;
use crate::memory::regions::Regions;
use crate::{Address, DeviceName, Error, Peer};

pub(crate) const NAME: &str = "self";

/// Past this many unreleased bytes, sends are refused.
const CAPACITY: usize = 1 << 20;

pub(crate) struct Loopback {
    device: DeviceName,
    regions: Arc<Regions>,
    queue: VecDeque<(Peer, Label, usize)>,
    buffers: BounceBuffers,
    used: bool,
}

impl Loopback {
    pub(crate) fn new(device: DeviceName, regions: Arc<Regions>) -> Self {
        Self {
            device,
            regions,
            queue: VecDeque::new(),
            buffers: BounceBuffers::default(),
            used: false,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

// SAFETY: a bounce buffer stays put until it is discarded, and operations finish inside `start`.
unsafe impl Transport for Loopback {
    fn max_message(&self) -> usize {
        shm::MAX_MESSAGE
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::of_memory()
    }

    fn connect(&mut self, _: Peer, address: &Address) -> Result<(), String> {
        if address.device() == self.device { Ok(()) } else { Err("it is another device".into()) }
    }

    fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        self.used = true;
        let has_room = self.buffers.weight() < CAPACITY;
        if has_room {
            self.queue.push_back((peer, message.label(), message.store_in(&mut self.buffers)));
        }
        has_room
    }

    fn receive(&mut self, _: &mut Host<'_>) -> Option<Arrival> {
        let (peer, label, buffer) = self.queue.pop_front()?;
        Some(Arrival::new(peer, label, self.buffers.bytes(buffer), buffer as u64))
    }

    fn release(&mut self, slot: u64) {
        self.buffers.discard(slot as usize);
    }

    unsafe fn start(&mut self, _: Peer, operation: &Operation, _: OperationId) -> Started {
        self.used = true;
        let (remote, len) = operation.target();
        // SAFETY: the caller vouches for the local memory, and `regions` for the target.
        match self.regions.with(remote, len, |target| unsafe { operation.apply(target) }) {
            Some(value) => Started::Done(value),
            None => Started::Failed(Error::NoSuchRegion { peer: self.device }),
        }
    }

    fn describe(&self, _: Peer) -> Option<String> {
        self.used.then(|| "copies within the process".into())
    }
}
