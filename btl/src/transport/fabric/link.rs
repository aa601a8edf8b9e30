//! One end of the connection between two devices.

use std::collections::{HashMap, VecDeque};

use bytelane_fabric::{self as fabric, Route};
use bytelane_modex::Cookie;

use super::at_exit::Flush;
use super::credit::Credit;
use super::fencing::Fence;
use super::heartbeat::Gap;
use super::liveness::Liveness;
use super::transfers::TransferId;
use super::wire::{Control, Handle, RemoteKey};
use crate::transport::Key;
use crate::{DeviceName, Error, Peer};

/// An index into a port's links.
pub(super) type LinkId = usize;

pub(super) enum Phase {
    /// Nothing has been sent.
    Unused(Route),
    /// A greeting is on its way.
    Connecting,
    Open,
    /// The peer has said goodbye, and is owed the same.
    Closing,
    /// Nothing more is sent. The error is taken when the engine is told.
    Ended(Option<Error>),
}

/// A pair of NICs that joins the two ends.
pub(super) struct Path {
    pub(super) rail: usize,
    pub(super) far_rail: usize,
    pub(super) address: fabric::Peer,
    /// The chunks that the provider holds, and their bytes.
    pub(super) chunks: usize,
    pub(super) load: usize,
    pub(super) liveness: Liveness,
}

impl Path {
    pub(super) fn new(rail: usize, far_rail: usize, address: fabric::Peer) -> Self {
        Self { rail, far_rail, address, chunks: 0, load: 0, liveness: Liveness::default() }
    }
}

pub(super) struct Link {
    /// The index of the device at this end.
    pub(super) device: u16,
    pub(super) peer: Peer,
    pub(super) name: DeviceName,
    pub(super) cookie: Cookie,
    pub(super) secret: u64,
    pub(super) phase: Phase,
    /// Frames take the first. A call has only that one.
    pub(super) paths: Vec<Path>,
    /// It is in the port's list of links with something to do.
    pub(super) listed: bool,

    /// What has yet to go out.
    pub(super) handshakes: VecDeque<Vec<u8>>,
    /// Why the link ends once those have gone.
    pub(super) refusal: Option<String>,
    pub(super) controls: VecDeque<Control>,
    /// How many of its notes the peer has yet to answer.
    pub(super) requests: usize,
    pub(super) owes_frame: bool,
    /// The far end, once it has answered.
    pub(super) far: Option<Handle>,
    /// Present once the link has ended.
    pub(super) fence: Option<Fence>,
    /// This end starts no more chunks.
    pub(super) is_leaving: bool,
    pub(super) has_disconnected: bool,
    pub(super) flush: Flush,
    /// The frames that the provider holds.
    pub(super) frames: usize,
    pub(super) next_out: u32,

    pub(super) next_in: u32,
    /// Frames that have overtaken an earlier one, by sequence number.
    pub(super) early: HashMap<u32, Vec<u8>>,
    pub(super) gap: Gap,
    pub(super) credit: Credit,

    pub(super) leases: HashMap<Key, RemoteKey>,
    /// Regions whose leases go back once no transfer is using them.
    pub(super) recalled: Vec<Key>,
    /// Transfers that have a lease, and chunks to post.
    pub(super) ready: VecDeque<TransferId>,
    /// How many of the paths' chunks are atomics.
    pub(super) atomics: usize,
    /// A NIC has read or written GPU memory for it.
    pub(super) reached_gpu: bool,
    /// Why a transfer was last copied.
    pub(super) fallback: Option<String>,
}

impl Link {
    pub(super) fn new(
        (device, peer): (u16, Peer),
        (name, cookie): (DeviceName, Cookie),
        secret: u64,
        phase: Phase,
    ) -> Self {
        Self {
            device,
            peer,
            name,
            cookie,
            secret,
            phase,
            paths: Vec::new(),
            listed: false,
            handshakes: VecDeque::new(),
            refusal: None,
            controls: VecDeque::new(),
            requests: 0,
            owes_frame: false,
            far: None,
            fence: None,
            is_leaving: false,
            has_disconnected: false,
            flush: Flush::Unasked,
            frames: 0,
            next_out: 0,
            next_in: 0,
            early: HashMap::new(),
            credit: Credit::default(),
            gap: Gap::default(),
            leases: HashMap::new(),
            recalled: Vec::new(),
            ready: VecDeque::new(),
            atomics: 0,
            reached_gpu: false,
            fallback: None,
        }
    }

    pub(super) fn open(&mut self, far: Handle, paths: Vec<Path>) {
        (self.phase, self.far, self.paths) = (Phase::Open, Some(far), paths);
        self.paths[0].liveness.expect_connection();
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// Whether the far end is expected to answer.
    pub(super) fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Connecting | Phase::Open | Phase::Closing)
    }

    /// Whether something here waits for the peer's process to act, other than to send a message.
    pub(super) fn awaits_peer(&self) -> bool {
        self.is_live() && (!self.is_open() || self.requests > 0)
    }

    /// Whether the provider may be touching the memory of a transfer. An atomic touches only its
    /// slot, which is as well, since rxm never ends one whose connection has closed.
    pub(super) fn has_chunks(&self) -> bool {
        self.paths.iter().map(|path| path.chunks).sum::<usize>() > self.atomics
    }
}
