//! Turns tokens into addresses in this process.

use std::collections::BTreeMap;
use std::ptr;

use antidote::Mutex;

use super::peer::Peer;
use super::{Exporter, IpcToken};
use crate::error::check_bounds;
use crate::sys::Address;
use crate::{Context, Error, Location, Result};

/// An exporter, and the ordinal of the GPU on which its memory is opened.
type Key = (Exporter, usize);

static PEERS: Mutex<BTreeMap<Key, Peer>> = Mutex::new(BTreeMap::new());

/// Exported memory, which stays mapped while this lives. Keep it until the copy is done, and drop it
/// before telling the exporter so.
#[derive(Debug)]
pub struct Mapping {
    address: Address,
    /// The peer and buffer id to unpin, unless the memory is this process's own.
    pinned: Option<(Key, u64)>,
}

impl IpcToken {
    /// Maps `len` bytes at the token's address, for copies on the streams of `context`.
    ///
    /// An allocation is opened once per GPU and then stays open, up to 128 idle ones per exporter. One
    /// whose address the exporter has reused is closed first. This process's own tokens need no IPC.
    ///
    /// # Safety
    /// The token must come from [`export`](Self::export), since the driver trusts its handle.
    pub unsafe fn open(&self, context: Context, len: usize) -> Result<Mapping> {
        check_bounds(self.offset, len, self.size)?;
        if self.exporter == Exporter::this_process() {
            return self.open_own();
        }
        let key = (self.exporter, context.gpu().ordinal());
        let base = with_peer(key, |peer| {
            // SAFETY: the caller vouches for the token.
            unsafe { peer.pin(self, context) }
        })?;
        Ok(Mapping { address: base + self.offset, pinned: Some((key, self.buffer_id)) })
    }

    /// The driver refuses to open a process's own handle.
    fn open_own(&self) -> Result<Mapping> {
        match Location::of(ptr::without_provenance(self.base))? {
            Location::Device(now) if now.buffer_id() == self.buffer_id => {
                Ok(Mapping { address: self.base + self.offset, pinned: None })
            }
            _ => Err(Error::Freed),
        }
    }
}

impl Exporter {
    /// Closes what is open of the exporter's memory, each part as soon as no [`Mapping`] needs it.
    /// Call it when the exporter leaves: the GPU cannot reuse memory that anyone has open.
    pub fn close_mappings(self) {
        PEERS.lock().retain(|(exporter, _), peer| {
            if *exporter == self {
                peer.retire(|_| true);
            }
            !peer.is_empty()
        });
    }
}

impl Mapping {
    /// The token's address in this process. It is device memory.
    pub fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some((key, buffer_id)) = self.pinned {
            with_peer(key, |peer| peer.unpin(buffer_id));
        }
    }
}

/// A peer has an entry only while something of its is open.
fn with_peer<T>(key: Key, change: impl FnOnce(&mut Peer) -> T) -> T {
    let mut peers = PEERS.lock();
    let peer = peers.entry(key).or_default();
    let result = change(peer);
    if peer.is_empty() {
        peers.remove(&key);
    }
    result
}
