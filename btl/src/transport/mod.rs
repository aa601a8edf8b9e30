//! What the engine asks of a way to move bytes.
//!
//! A transport need only carry short messages, reliably and in order. The engine supplies what it
//! lacks: a backlog, and put, get and atomics over messages. [`conformance`] checks the result.

mod capabilities;
// It drives whole engines, so its files are a layer of their own.
#[path = "../conformance/mod.rs"]
pub mod conformance;
pub(crate) mod fabric;
mod host;
pub(crate) mod loopback;
mod message;
mod rma;
mod set;
pub(crate) mod shm;

use std::os::fd::BorrowedFd;

pub use capabilities::{Capabilities, Locality};
pub use host::Host;
pub(crate) use host::{Directory, Notice};
pub use message::{Arrival, Label, Outgoing};
pub use rma::{Atomic, AtomicOp, Operation, OperationId, Started, Width};
pub(crate) use set::{Route, TransportId, Transports};

pub use crate::memory::{Key, Remote};
use crate::{Address, Peer, Result};

/// The least that [`Transport::max_message`] may return.
pub const MIN_MESSAGE: usize = 256;

/// Peers share layouts and formats, so theirs must be the same.
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn check_version(theirs: &str) -> Result<(), String> {
    match theirs {
        VERSION => Ok(()),
        _ => {
            Err(format!("bytelane {theirs} met bytelane {VERSION}; run one version on every rank"))
        }
    }
}

/// A transport's presence in one process.
pub trait Driver: Send + Sync {
    /// A short name, the same in every process.
    fn name(&self) -> &'static str;

    /// What peers need to reach this process's devices. They find it with [`Address::transport`].
    /// All transports' names and addresses share the 128 bytes of a token.
    fn address(&self) -> Vec<u8>;

    /// Opens the transport for one device. `own` is that device's address.
    fn open(&self, own: &Address) -> Result<Box<dyn Transport>>;
}

/// A transport's share of one device. No method may block.
///
/// # Safety
/// The bytes of an [`Arrival`] must stay valid and unchanged until its slot is released. An
/// [`Operation`]'s memory must not be touched after it was reported finished, its peer was reported
/// lost, or the transport was dropped.
pub unsafe trait Transport: Send {
    /// The longest message that [`send`](Self::send) takes; at least [`MIN_MESSAGE`].
    fn max_message(&self) -> usize;

    /// What it can do, and at what cost. The engine asks once.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Takes on the device at `address`, which is `peer` from now on, or says why it cannot.
    /// The connection itself may be made later.
    fn connect(&mut self, peer: Peer, address: &Address) -> Result<(), String>;

    /// Sends a message, or returns false if it cannot yet. True promises that the message will
    /// arrive, after the earlier ones, with no further call to this transport.
    fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool;

    /// Sends as many of the messages `nth(0)`, `nth(1)` and so on as can go together now, and
    /// returns how many. The default sends at most the first.
    fn send_batch<'a>(&mut self, peer: Peer, nth: &dyn Fn(usize) -> Option<Outgoing<'a>>) -> usize {
        nth(0).is_some_and(|first| self.send(peer, &first)).into()
    }

    /// Whether a message of `len` bytes that can wait should, to go in a batch with later ones.
    fn defers(&mut self, peer: Peer, len: usize) -> bool {
        let _ = (peer, len);
        false
    }

    /// The next message, if one has arrived.
    fn receive(&mut self, host: &mut Host<'_>) -> Option<Arrival>;

    /// Takes back an [`Arrival`]'s slot. Slots come back in any order.
    fn release(&mut self, slot: u64);

    /// Starts a put, get or atomic, on host memory unless it
    /// [reaches a GPU's](Capabilities::reaches_gpu). The default leaves them all to the engine.
    ///
    /// # Safety
    /// The operation's local memory must stay valid until it has finished.
    unsafe fn start(&mut self, peer: Peer, operation: &Operation, id: OperationId) -> Started {
        let _ = (peer, operation, id);
        Started::Unsupported
    }

    /// The next message to `peer` asks it to get `len` bytes at `start`. A transport whose gets
    /// need a key can send that along, and save `peer` from asking for it.
    fn share_key(&mut self, peer: Peer, start: Remote, len: usize) {
        let _ = (peer, start, len);
    }

    /// `peer` is done with a range of [`share_key`](Self::share_key), whether or not it read it.
    /// The memory may be freed once this returns.
    fn withdraw_key(&mut self, peer: Peer, start: Remote, len: usize) {
        let _ = (peer, start, len);
    }

    /// An answer from `peer`'s engine is overdue. The transport may wake that, or start a deadline.
    fn remind(&mut self, peer: Peer) {
        let _ = peer;
    }

    /// Advances connections and started operations, and reports on them to `host`.
    fn progress(&mut self, host: &mut Host<'_>) {
        let _ = host;
    }

    /// A file descriptor that is readable when there is something to receive or progress. It lets
    /// threads sleep; without one they poll at intervals.
    fn readiness(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// How `peer` is reached, for the report; nothing if it has not been used.
    fn describe(&self, peer: Peer) -> Option<String> {
        let _ = peer;
        Some("messages only".into())
    }
}
