//! The memory that this process offers to its peers.

use std::collections::HashMap;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use antidote::RwLock;

use crate::Result;
use crate::memory::{Key, Remote};
use crate::sys::fork::Maker;
use crate::sys::random;

/// Lets peers work on regions without this process's CPU.
pub(crate) trait Exporter: Send + Sync {
    /// Returns once no peer can reach a region that has left the table, or is still at work on it.
    fn recall(&self, key: Key);
}

#[derive(Debug)]
pub(crate) struct Regions {
    /// Held only for a look-up, so that a port may take it while it is locked itself.
    table: RwLock<HashMap<Key, Entry>>,
    /// Read-locked while this process's CPU works on a region for a peer.
    in_use: RwLock<()>,
    pub(crate) exporter: OnceLock<Weak<dyn Exporter>>,
    pub(crate) maker: Maker,
}

#[derive(Debug)]
struct Entry {
    /// As peers name it.
    range: Range<u64>,
    /// Where it starts in this process.
    place: u64,
    gpu: Option<Hold>,
}

/// Keeps a region of GPU memory from being released.
pub(crate) type Hold = Arc<GpuRegion>;

#[derive(Debug)]
pub(crate) struct GpuRegion {
    /// With the region's offset in it.
    pub(crate) dma_buf: Option<(OwnedFd, u64)>,
}

impl GpuRegion {
    pub(crate) fn new(dma_buf: Option<(OwnedFd, u64)>) -> Hold {
        Arc::new(Self { dma_buf })
    }
}

impl Default for Regions {
    fn default() -> Self {
        let (table, exporter, maker) = Default::default();
        Self { table: RwLock::new(table), in_use: RwLock::new(()), exporter, maker }
    }
}

impl Regions {
    pub(crate) fn insert(&self, key: Key, range: Range<u64>, dma_buf: Option<(OwnedFd, u64)>) {
        let gpu = key.is_gpu().then(|| GpuRegion::new(dma_buf));
        let mut table = self.table.write();
        table.insert(key, Entry { place: range.start, range, gpu });
    }

    /// Moves or removes [`Movable`](super::Movable) memory, once no peer is being served from it.
    pub(super) fn relocate(&self, key: Key, place: Option<u64>) {
        let (_unused, mut table) = (self.in_use.write(), self.table.write());
        match place {
            Some(place) => table.get_mut(&key).into_iter().for_each(|entry| entry.place = place),
            None => _ = table.remove(&key),
        }
    }

    /// Returns once no peer is using the region, and none will.
    fn remove(&self, key: Key) {
        if !self.maker.is_this_process() {
            return;
        }
        let entry = self.table.write().remove(&key);
        let Some(Entry { mut gpu, .. }) = entry else { return };
        drop(self.in_use.write());
        // The service thread ends what holds it.
        while let Some(hold) = gpu {
            gpu =
                Arc::try_unwrap(hold).err().inspect(|_| thread::sleep(Duration::from_micros(100)));
        }
        self.exporter.get().and_then(Weak::upgrade).inspect(|exporter| exporter.recall(key));
    }

    /// All of the region that holds a range, if one does, and a hold on it if it is GPU memory.
    pub(crate) fn holding(&self, start: Remote, len: u64) -> Option<(Range<u64>, Option<Hold>)> {
        self.find(start, len, |entry| (entry.range.clone(), entry.gpu.clone()))
    }

    fn find<T>(&self, start: Remote, len: u64, read: impl FnOnce(&Entry) -> T) -> Option<T> {
        let table = self.table.read();
        let (entry, end) = (table.get(&start.key)?, start.address.checked_add(len)?);
        (entry.range.start <= start.address && end <= entry.range.end).then(|| read(entry))
    }

    /// Runs `access` on the start of a range, if a region of host memory holds it. The region
    /// outlasts the call.
    pub(crate) fn with<T>(
        &self,
        start: Remote,
        len: usize,
        access: impl FnOnce(*mut u8) -> T,
    ) -> Option<T> {
        let _in_use = self.in_use.read();
        let place = self.find(start, len as u64, |it| it.place + (start.address - it.range.start));
        place.filter(|_| !start.key.is_gpu()).map(|place| access(place as *mut u8))
    }
}

/// Memory that peers may put to, get from and change atomically, until this is dropped. The drop
/// waits for an answer from each peer on another node that has used it, and for the copies that a
/// GPU has begun.
#[derive(Debug)]
pub struct Registration {
    regions: Arc<Regions>,
    start: Remote,
}

impl Registration {
    pub(crate) fn new(regions: Arc<Regions>, memory: *mut [u8]) -> Result<Self> {
        Ok(Self::with_key(regions, random_key(Key::HOST_MARK)?, memory))
    }

    pub(crate) fn on_gpu(
        regions: Arc<Regions>,
        memory: *mut [u8],
        dma_buf: Option<(OwnedFd, u64)>,
    ) -> Result<Self> {
        let (key, address) = (random_key(Key::GPU_MARK)?, memory.cast::<u8>() as u64);
        regions.insert(key, address..address + memory.len() as u64, dma_buf);
        Ok(Self { regions, start: Remote { key, address } })
    }

    pub(crate) fn with_key(regions: Arc<Regions>, key: Key, memory: *mut [u8]) -> Self {
        let address = memory.cast::<u8>() as u64;
        regions.insert(key, address..address + memory.len() as u64, None);
        Self { regions, start: Remote { key, address } }
    }

    /// Returns once no request is using the memory, and none will.
    pub(crate) fn withdraw(&self) {
        self.regions.remove(self.start.key);
    }

    /// The memory's first byte, as peers must name it.
    pub fn start(&self) -> Remote {
        self.start
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.withdraw();
    }
}

pub(super) fn random_key(mark: u64) -> Result<Key> {
    Ok(Key(u64::from_ne_bytes(random()?) << 2 | mark))
}
