//! Ranks that run collectives together, over the devices of their runtime.

use std::cell::OnceCell;
use std::fmt;

use bytelane_status::{Deed, Tally};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Device, Engine, MatchedSend};
use crate::base::address::PackedName;
use crate::base::envelope::Envelope;
use crate::base::error::ENDED;
use crate::collective::{Arrived, Bytes, Collective, Messages, Scheduler, Site};
use crate::matching::{Pattern, Transfer};
use crate::memory::Memory;
use crate::messaging::Completion;
use crate::transport::TransportId;
use crate::{Error, Peer, Result};

// Tags. Open MPI's own collectives use all the other negative ones.
const DATA: i32 = i32::MIN;
const FAILURE: i32 = i32::MIN + 1;

/// What a [`Group`] needs of the runtime that it serves.
pub trait Runtime {
    /// Lends the device on which the group's context lives. `work` calls no method of the runtime's.
    fn with_device<T>(&self, work: impl FnOnce(&mut Device) -> T) -> T;

    /// That device's peer for one of the group's ranks.
    fn peer(&self, rank: u32) -> Result<Peer>;

    /// Whether the device is [armed](Device::arm), and its owner will sleep if this poll is in vain.
    /// It is asked only in a group that [`may_sleep`](Group::may_sleep).
    fn is_about_to_sleep(&self) -> bool {
        false
    }

    /// The collective that is running has begun to wait for one of the group's ranks.
    fn note_wait(&self, _collective: Deed, _rank: u32) {}
}

/// One rank's membership of a group that runs collectives, one after another.
///
/// It takes the two lowest tags of its context. Making and dropping it involve no other rank.
pub struct Group {
    scheduler: Scheduler,
    own: Envelope,
    size: u32,
    is_profiled: bool,
    /// What another rank has said of its failure. It says so once.
    told: OnceCell<Failure>,
}

impl Group {
    /// Rank `rank` of `size`. The engine must [expose](Engine::expose_address_space) all its memory.
    ///
    /// # Panics
    /// If there is no such rank.
    pub fn new(engine: &Engine, context: u32, rank: u32, size: u32) -> Self {
        assert!(rank < size, "a group of {size} has no rank {rank}");
        let mut scheduler = Scheduler::new(rank, size, engine.process().commons.clone());
        let is_profiled = engine.settings().profile().is_some();
        is_profiled.then(|| scheduler.never_run_at_once());
        let own = Envelope { context, source: rank, tag: DATA };
        Self { scheduler, own, size, is_profiled, told: OnceCell::new() }
    }

    /// Has it ask for shared slots at the first chance, and not once it has been used for a while. All
    /// its ranks must say so, or none.
    pub fn long_lived(mut self) -> Self {
        self.scheduler.ask_for_slots_at_once();
        self
    }

    /// Lets its ranks sleep between polls, which costs each call a fence. All must say so, or none.
    pub fn may_sleep(mut self) -> Self {
        self.scheduler.wake_sleepers();
        self
    }

    /// Whether this rank shares slots with the others on its host.
    pub fn has_slots(&self) -> bool {
        self.scheduler.has_slots()
    }

    /// How many hosts its ranks are on. It learns that in the first call in which all wait for all.
    pub fn hosts(&self) -> Option<usize> {
        self.scheduler.hosts()
    }

    /// Runs a collective as the future is polled. No poll blocks, and none uses its waker, so poll until
    /// it ends. All ranks must give the same `fingerprint`, any number for the type of the contents.
    ///
    /// The result is the root's length for a broadcast, and otherwise 0. If the call fails on one rank,
    /// it fails on every rank that waits for that, and so do all later calls.
    ///
    /// # Safety
    /// The call's memory must stay valid, for any thread, until the future has ended. Its outputs must
    /// be otherwise unused, and its inputs unchanged. If a future that has been polled does not end,
    /// all that holds for ever, and the group must be neither used nor dropped.
    #[inline(always)]
    pub async unsafe fn run(
        &mut self,
        runtime: &impl Runtime,
        call: &Collective<'_>,
        fingerprint: u32,
    ) -> Result<usize> {
        if self.is_profiled {
            self.count(runtime, call);
        }
        let (scheduler, messages) = self.parts(runtime, Some((call, fingerprint)));
        // SAFETY: the caller's promise.
        unsafe { scheduler.run(&messages, call, fingerprint) }.await.map_err(|error| *error)
    }

    /// Runs a short collective among a few ranks of one host at once, in the usual case. It looks at
    /// most `patience` times in vain. After `None`, the group's next use must [`run`](Self::run) the
    /// same call.
    ///
    /// # Safety
    /// The call's memory must be valid, and its outputs otherwise unused.
    #[inline(always)]
    pub unsafe fn try_run(
        &mut self,
        runtime: &impl Runtime,
        (call, fingerprint): (&Collective<'_>, u32),
        patience: u32,
    ) -> Option<usize> {
        let (scheduler, messages) = self.parts(runtime, None);
        // SAFETY: the caller's promise.
        unsafe { scheduler.try_run(&messages, (call, fingerprint), patience) }
    }

    #[cold]
    fn count(&self, runtime: &impl Runtime, call: &Collective<'_>) {
        let tally = Tally { count: 1, bytes: call.own_len(self.size) as u64 };
        runtime.with_device(|device| {
            device
                .fast_path()
                .usage
                .iter_mut()
                .for_each(|usage| usage.add_collective(call.short_name(), tally));
        });
    }

    #[inline(always)]
    fn parts<'a, R>(
        &'a mut self,
        runtime: &'a R,
        call: Option<(&'a Collective<'a>, u32)>,
    ) -> (&'a mut Scheduler, OnDevice<'a, R>) {
        (
            &mut self.scheduler,
            OnDevice { runtime, call, own: self.own, size: self.size, told: &self.told },
        )
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.own.source).field("size", &self.size).finish()
    }
}

/// Why a rank has given up.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Failure {
    cause: u8,
    /// The device that has gone, or else the one that gives up.
    device: PackedName,
}

const LOST: u8 = 0;
const LEFT: u8 = 1;
const OWN_ERROR: u8 = 2;

impl Failure {
    fn to_error(&self) -> Error {
        let peer = self.device.into();
        match self.cause {
            LOST => Error::PeerLost {
                peer,
                reason: format!(
                    "another rank of a collective found that {ENDED}, or that it is cut off"
                ),
            },
            LEFT => Error::PeerLeft { peer },
            _ => Error::System(format!("a collective has failed on {peer}; see its error")),
        }
    }
}

struct OnDevice<'a, R> {
    runtime: &'a R,
    /// With its fingerprint, if it may wait.
    call: Option<(&'a Collective<'a>, u32)>,
    own: Envelope,
    size: u32,
    told: &'a OnceCell<Failure>,
}

impl<R: Runtime> Messages for OnDevice<'_, R> {
    fn site(&self) -> Site {
        self.runtime.with_device(|device| device.engine.clone()).process().site()
    }

    fn send(&self, to: u32, bytes: Bytes, signature: u32) -> Result<Option<Transfer>> {
        let send = MatchedSend::new(self.own, Memory::on_host(bytes.raw()));
        let send = MatchedSend { fingerprint: signature, is_blocking: true, ..send };
        let peer = self.runtime.peer(to)?;
        // SAFETY: the bytes are valid until the call ends, which is after all its transfers.
        self.runtime.with_device(|device| unsafe { device.start_send(peer, send) })
    }

    fn receive(&self, from: u32, bytes: Bytes) -> Result<Transfer> {
        let (peer, pattern) =
            (self.runtime.peer(from)?, Envelope { source: from, ..self.own }.into());
        let to = Memory::on_host(bytes.raw());
        // SAFETY: as in `send`.
        self.runtime.with_device(|device| unsafe { device.start_receive(pattern, Some(peer), to) })
    }

    fn test(&self, transfer: Transfer) -> Option<Result<Arrived>> {
        let Completion { result, status, .. } = self.runtime.with_device(|it| it.test(transfer))?;
        let arrived = status.map(|it| Arrived { len: it.len, signature: it.fingerprint });
        Some(match result {
            Ok(_) | Err(Error::Truncated { .. }) => Ok(arrived.unwrap_or_default()),
            Err(error) => Err(error),
        })
    }

    fn cancel(&self, transfer: Transfer) {
        self.runtime.with_device(|device| device.cancel_transfer(transfer));
    }

    fn check(&self, awaited: u32) -> Result<()> {
        let peer = self.runtime.peer(awaited);
        let failures = Pattern { context: self.own.context, source: None, tag: Some(FAILURE) };
        self.runtime.with_device(|device| {
            let mut state = device.state();
            peer.iter().for_each(|&peer| state.messenger.watch_peer(peer));
            state.progress_without_receiving();
            if let Some(note) = state.take_note(failures, |it| Failure::read_from_bytes(it).ok()) {
                let malformed = || Error::Malformed("message of a collective".into());
                _ = self.told.set(note.ok_or_else(malformed)?);
            }
            // First, since the awaited rank may have left because of it.
            self.told.get().map_or(Ok(()), |failure| Err(failure.to_error()))?;
            state.messenger.peers[peer?].check()
        })
    }

    fn note_wait(&self, awaited: u32) {
        let Some((call, fingerprint)) = self.call else { return };
        let (name, signature) = (call.short_name().into(), Some(call.digest(fingerprint)));
        self.runtime.note_wait(Deed::Collective { name, signature }, awaited);
    }

    fn give_up(&self, why: &Error) {
        let (cause, device) = match *why {
            _ if self.told.get().is_some() => return,
            Error::PeerLost { peer, .. } | Error::Unreachable { peer, .. } => (LOST, peer),
            Error::PeerLeft { peer } => (LEFT, peer),
            _ => (OWN_ERROR, self.runtime.with_device(|device| device.name())),
        };
        let (failure, envelope) =
            (Failure { cause, device: device.into() }, Envelope { tag: FAILURE, ..self.own });
        let others = (0..self.size).filter(|&rank| rank != self.own.source);
        // Those that cannot be told have gone.
        for peer in others.filter_map(|rank| self.runtime.peer(rank).ok()) {
            _ = self
                .runtime
                .with_device(|it| it.state().post_note(peer, envelope, failure.as_bytes()));
        }
    }

    fn is_about_to_sleep(&self) -> bool {
        self.runtime.is_about_to_sleep()
    }

    fn note_activity(&self) {
        self.runtime.with_device(|device| device.fast_path().messenger.activity.moved = true);
    }

    fn wake(&self, rank: u32) {
        let Ok(peer) = self.runtime.peer(rank) else { return };
        self.runtime.with_device(|device| {
            let messenger = &mut device.state().messenger;
            // The owner of any other peer wakes only for a message.
            match messenger.peers[peer].route.id {
                TransportId::Shm => messenger.transports.shm.wake(peer),
                _ => messenger.grant(peer),
            }
        });
    }
}
