//! What the safe API keeps for a device, beside the engine's.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::collective::Collectives;
use super::leaving::RollCall;
use super::message::Current;
use super::scope::Pending;
use super::wait::Waiter;
use super::waker::Unread;
use super::{Endpoint, Waker};
use crate::api::comm::Names;
use crate::api::job::Roster;
use crate::memory::buffer::Pool;
use crate::{Address, Peer, Result, raw};

/// Aligned so that two devices never write the same pair of cache lines.
#[repr(align(128))]
pub(crate) struct State {
    pub(crate) raw: raw::Device,
    pub(super) current: Current,
    pub(super) eager_limit: usize,
    pub(super) timeout: Option<Duration>,
    pub(super) waiter: Waiter,
    pub(super) waker: Waker,
    pub(super) unread: Unread,
    pub(super) scope: Pending,
    pub(super) collectives: Collectives,
    pub(super) roll_call: RollCall,
    /// Kept from one of its communicators for the next.
    pub(crate) type_names: Names,
    pub(super) pool: Arc<Pool>,
    pub(crate) roster: Arc<Roster>,
    /// Tells its tickets from other devices'.
    pub(super) serial: u64,
}

impl State {
    pub(super) fn open(roster: &Arc<Roster>, index: u16) -> Result<Box<Self>> {
        // Relaxed: it only counts.
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let mut raw = roster.engine.device(index)?;
        let pool = raw.state().pool().clone();
        roster.abort.get().inspect(|abort| abort.will_ring(raw.wake_socket()));
        Ok(Box::new(Self {
            current: Current::default(),
            eager_limit: roster.engine.settings().eager_limit(),
            timeout: None,
            waiter: Waiter::default(),
            waker: Waker::new(raw.wake_socket()),
            unread: Unread::default(),
            scope: Pending::default(),
            collectives: Collectives::default(),
            roll_call: RollCall::default(),
            type_names: Names::default(),
            pool,
            roster: roster.clone(),
            serial: SERIALS.fetch_add(1, Ordering::Relaxed),
            raw,
        }))
    }

    #[inline(always)]
    pub(crate) fn peer(&mut self, endpoint: Endpoint) -> Result<Peer> {
        let known = self.raw.fast_path().messenger.peers.of_rank(endpoint.rank, endpoint.device);
        known.map_or_else(|| self.connect(endpoint), Ok)
    }

    #[cold]
    fn connect(&mut self, Endpoint { rank, device }: Endpoint) -> Result<Peer> {
        let peer = self.raw.connect(&Address::new(&*self.roster.record(rank)?, device)?)?;
        self.raw.fast_path().messenger.peers.index_by_rank(peer);
        Ok(peer)
    }

    /// The device of `rank` that has this one's index, as far as it has that many.
    #[inline]
    pub(super) fn partner(&mut self, rank: u32) -> Result<Peer> {
        let device = match self.raw.index() {
            0 => 0,
            index => index % self.roster.devices_of(rank)?.max(1),
        };
        self.peer(Endpoint { rank, device })
    }

    /// Gives back the room of the last message. No [`Message`](super::Message) may exist.
    pub(super) fn release_message(&mut self) {
        self.current.release(&mut self.raw.fast_path());
    }

    /// For waits that no peer's program can prolong, and that long messages can therefore sit out.
    pub(super) fn progress(&mut self) {
        let mut engine = self.raw.state();
        self.current.release(&mut engine);
        engine.progress_without_receiving();
    }

    /// What a device does while it waits for anything else but a message.
    pub(super) fn progress_and_fetch(&mut self) {
        self.progress();
        self.raw.state().fetch_ahead();
    }
}
