//! One end of the connection between two devices.

use std::collections::{HashMap, VecDeque};

use bytelane_fabric::{self as fabric, Route};
use bytelane_modex::Cookie;

use super::at_exit::Confirmation;
use super::credit::Credit;
use super::transfers::TransferId;
use super::wire::{Handle, Lease, Note};
use crate::transport::Key;
use crate::{DeviceName, Error, Peer};

/// An index into a port's links.
pub(super) type LinkId = usize;

pub(super) enum Phase {
    /// Nothing has been sent.
    Unused(Route),
    /// A greeting is on its way.
    Calling,
    /// This is the far end.
    Open(Handle),
    /// The peer has said goodbye, and is owed the same.
    Parting(Handle),
    /// Nothing more is sent. The error is taken when the engine is told.
    Ended(Option<Error>),
}

/// A pair of NICs that joins the two ends.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub(super) rail: usize,
    pub(super) far_rail: usize,
    pub(super) address: fabric::Peer,
    /// The chunks that the provider holds, and their bytes.
    pub(super) chunks: usize,
    pub(super) load: usize,
    /// Heartbeats for which it has held chunks and ended none.
    pub(super) stall: u32,
}

impl Path {
    pub(super) fn new(rail: usize, far_rail: usize, address: fabric::Peer) -> Self {
        Self { rail, far_rail, address, chunks: 0, load: 0, stall: 0 }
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
    /// Frames take the first.
    pub(super) paths: Vec<Path>,
    /// It is in the port's list of links with something to do.
    pub(super) listed: bool,

    /// What has yet to go out.
    pub(super) greetings: VecDeque<(Path, Vec<u8>)>,
    /// Why the link ends once those have gone.
    pub(super) refusal: Option<String>,
    pub(super) notes: VecDeque<Note>,
    pub(super) owes_frame: bool,
    /// This end starts no more chunks.
    pub(super) is_leaving: bool,
    pub(super) said_goodbye: bool,
    pub(super) confirmation: Confirmation,
    /// The frames that the provider holds.
    pub(super) frames: usize,
    pub(super) next_out: u32,

    pub(super) next_in: u32,
    /// Frames that have overtaken an earlier one, by sequence number.
    pub(super) early: HashMap<u32, Vec<u8>>,
    pub(super) credit: Credit,
    /// Heartbeats since the peer was last heard.
    pub(super) silence: u32,

    pub(super) leases: HashMap<Key, Lease>,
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
            greetings: VecDeque::new(),
            refusal: None,
            notes: VecDeque::new(),
            owes_frame: false,
            is_leaving: false,
            said_goodbye: false,
            confirmation: Confirmation::Unasked,
            frames: 0,
            next_out: 0,
            next_in: 0,
            early: HashMap::new(),
            credit: Credit::default(),
            silence: 0,
            leases: HashMap::new(),
            recalled: Vec::new(),
            ready: VecDeque::new(),
            atomics: 0,
            reached_gpu: false,
            fallback: None,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open(_))
    }

    /// Whether the far end is expected to answer.
    pub(super) fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Calling | Phase::Open(_) | Phase::Parting(_))
    }

    /// Whether the provider may be touching the memory of a transfer. An atomic touches only its
    /// slot, which is as well, since rxm never ends one whose connection has closed.
    pub(super) fn has_chunks(&self) -> bool {
        self.paths.iter().map(|path| path.chunks).sum::<usize>() > self.atomics
    }
}
