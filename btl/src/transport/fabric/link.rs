//! One end of the connection between two devices, and how it closes or fails.
//!
//! Each end sends a disconnect last and closes only after receiving the other's, so no socket is
//! reset with data in it. [`handshake`](super::handshake) opens a link, and
//! [`sending`](super::sending) fills its frames.

use std::collections::VecDeque;
use std::fmt::Display;

use bytelane_fabric::{Code, Connections, Route};
use bytelane_modex::Cookie;

use super::credit::Credit;
use super::fencing::Fence;
use super::findings::Stack;
use super::path::Path;
use super::race::Race;
use super::rails::Rails;
use super::remote_keys::RemoteKeys;
use super::reorder::Reorder;
use super::transfers::TransferId;
use super::unacknowledged::Unacknowledged;
use super::wire::{Control, Handle};
use crate::base::error::ENDED;
use crate::{DeviceName, Error, Peer};

/// An index into a port's links.
pub(super) type LinkId = usize;

pub(super) enum Phase {
    /// Nothing has been sent.
    Unused(Route),
    /// Its paths are being tried, or a handshake is on its way.
    Connecting,
    Open,
    /// The peer has sent its disconnect, and is owed this end's.
    Closing,
    /// Nothing more is sent. The error is taken when the engine is told.
    Ended(Option<Error>),
}

/// Whether the peer has acknowledged all frames, as an exiting process needs to know.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flush {
    Unasked,
    /// Of this many frames.
    Awaited(u64),
    Done,
}

pub(super) struct Link {
    pub(super) id: LinkId,
    pub(super) secret: u64,
    /// The index of the device at this end.
    pub(super) device: u16,
    pub(super) peer: Peer,
    pub(super) name: DeviceName,
    pub(super) cookie: Cookie,
    /// The far end, once its handshake has come.
    pub(super) far: Option<Handle>,
    pub(super) phase: Phase,
    /// Best first. Once it is open, they stay.
    pub(super) paths: Vec<Path>,
    /// The one that frames take.
    pub(super) main: usize,
    pub(super) stack: Stack,
    pub(super) race: Option<Race>,
    /// For the report, the paths that the last race passed over.
    pub(super) failures: String,
    /// Present if its traffic can move to another path.
    pub(super) unacknowledged: Option<Unacknowledged>,
    /// The peer keeps copies of messages that have arrived here.
    pub(super) owes_ack: bool,
    /// It is on the port's work list.
    pub(super) is_scheduled: bool,

    /// What has yet to go out.
    pub(super) handshakes: VecDeque<Vec<u8>>,
    /// Why the link fails once those have gone.
    pub(super) refusal: Option<String>,
    pub(super) controls: VecDeque<Control>,
    /// How many control messages the peer has yet to reply to.
    pub(super) requests: usize,
    /// A frame must go, even with no message in it.
    pub(super) owes_frame: bool,
    /// The frames that the provider holds.
    pub(super) frames: usize,
    pub(super) next_out: u32,
    pub(super) reorder: Reorder,
    pub(super) credit: Credit,

    /// This end starts no more chunks.
    is_leaving: bool,
    pub(super) has_disconnected: bool,
    flush: Flush,
    /// Present once the link has ended.
    pub(super) fence: Option<Fence>,

    pub(super) keys: RemoteKeys,
    /// Transfers that have a remote key, and chunks to post.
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
        (id, secret): (LinkId, u64),
        (device, peer): (u16, Peer),
        (name, cookie): (DeviceName, Cookie),
        phase: Phase,
    ) -> Self {
        Self {
            id,
            secret,
            device,
            peer,
            name,
            cookie,
            far: None,
            phase,
            paths: Vec::new(),
            main: 0,
            stack: Stack::default(),
            race: None,
            failures: String::new(),
            unacknowledged: None,
            owes_ack: false,
            is_scheduled: false,
            handshakes: VecDeque::new(),
            refusal: None,
            controls: VecDeque::new(),
            requests: 0,
            owes_frame: false,
            frames: 0,
            next_out: 0,
            reorder: Reorder::default(),
            credit: Credit::default(),
            is_leaving: false,
            has_disconnected: false,
            flush: Flush::Unasked,
            fence: None,
            keys: RemoteKeys::default(),
            ready: VecDeque::new(),
            atomics: 0,
            reached_gpu: false,
            fallback: None,
        }
    }

    /// Otherwise it is the side channel's, and must neither hold up nor harm the others.
    pub(super) fn is_programs(&self) -> bool {
        self.device != super::SIDE_CHANNEL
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

    /// Queues a transfer that has chunks to post.
    pub(super) fn make_ready(&mut self, transfer: TransferId) {
        if self.is_open() && !self.is_leaving {
            self.ready.push_back(transfer);
        }
    }

    /// Moves a flush on. True once the peer has acknowledged all that was sent before it.
    pub(super) fn flush(&mut self) -> bool {
        if self.is_open() && self.flush == Flush::Unasked {
            let frames = self.next_out.into();
            self.flush = Flush::Awaited(frames);
            self.send_control(Control::Flush { frames });
        }
        !self.is_open() || !self.is_programs() || self.flush == Flush::Done
    }

    /// None if there was no such flush.
    pub(super) fn on_flush_ack(&mut self, frames: u64) -> Option<()> {
        (self.flush == Flush::Awaited(frames)).then(|| self.flush = Flush::Done)
    }

    /// Begins to close from this end. Repeat it until the link has ended.
    pub(super) fn disconnect(&mut self) {
        self.is_leaving = true;
        self.ready.clear();
        // The peer may release its memory on receiving it, and chunks take other paths.
        if self.is_open() && !self.has_chunks() {
            self.send_disconnect();
        }
    }

    fn send_disconnect(&mut self) {
        if !self.has_disconnected && !self.controls.contains(&Control::Disconnect) {
            self.send_control(Control::Disconnect);
        }
    }

    pub(super) fn on_disconnect(&mut self) {
        self.phase = Phase::Closing;
        self.ready.clear();
    }

    /// Takes a link that is closing as far as it can go. False if it must be tried again.
    pub(super) fn progress_close(&mut self, rails: &mut Rails) -> bool {
        if let Some(reason) = self.refusal.take_if(|_| self.handshakes.is_empty()) {
            self.fail(&reason);
        }
        // The last chunk to end schedules the link again.
        if matches!(self.phase, Phase::Closing) && !self.has_chunks() {
            self.send_disconnect();
            if !self.send_pending(rails) || (self.frames > 0 && self.is_live()) {
                return false;
            }
            self.fail(&"");
        }
        true
    }

    /// Ends the link. The port's next progress fences the peer off, and then tells the engine.
    pub(super) fn fail(&mut self, reason: &dyn Display) {
        let peer = self.name;
        let (why, fence) = match self.phase {
            Phase::Ended(_) => return,
            // The peer starts nothing after its disconnect.
            Phase::Closing => (Error::PeerLeft { peer }, Fence::default()),
            _ => (Error::PeerLost { peer, reason: reason.to_string() }, Fence::for_lost_peer()),
        };
        (self.phase, self.fence) = (Phase::Ended(Some(why)), Some(fence));
        (self.handshakes, self.controls, self.ready, self.reorder, self.keys) = Default::default();
        (self.race, self.unacknowledged) = (None, None);
        for path in &mut self.paths {
            path.liveness.stop_probing();
            path.trial = Default::default();
        }
    }

    /// The provider has failed an operation.
    pub(super) fn on_failure(&mut self, rails: &Rails, what: &str, code: Code) {
        self.fail(&match rails.connections {
            Connections::Tcp => {
                format!("{ENDED}, or its connection was reset ({what} failed: {code})")
            }
            _ => format!("{what} failed: {code}"),
        });
    }

    /// A dead peer needs no fencing. Only its transfers remain to be ended.
    pub(super) fn on_death(&mut self) {
        self.fail(&ENDED);
        self.fence = Some(Fence::default());
    }

    pub(super) fn on_rejection(&mut self) {
        self.fail(&match self.far {
            Some(_) => "it has given this process up; see its output",
            None => "it refused the connection; see its output",
        });
        self.owe_rejection(false);
    }

    /// Says whether the peer has yet to learn that the link has ended, if it has.
    pub(super) fn owe_rejection(&mut self, is_owed: bool) {
        self.fence.iter_mut().for_each(|fence| fence.owes_rejection = is_owed);
    }
}
