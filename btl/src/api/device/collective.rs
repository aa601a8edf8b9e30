//! Barriers and windows, by dissemination: in round `k` each rank signals the one `2^k` further on.

use std::collections::HashMap;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::wire::{self, Tag};
use super::{Device, Endpoint, State};
use crate::api::region::Claim;
use crate::{Error, Peer, Region, Result, Window, gpu};

// Tags. Those of signals and claims also hold the collective's parity, in the lowest bit.
const GREETING: u16 = 0;
const SIGNAL: u16 = 2;
const CLAIM: u16 = 4;
const FAILURE: u16 = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Call {
    Barrier,
    Window,
    Leave,
}

impl Call {
    const ALL: [Self; 3] = [Self::Barrier, Self::Window, Self::Leave];

    fn name(self) -> &'static str {
        ["barrier", "window", "leave"][self as usize]
    }
}

/// A rank has given up, so its signals may never come, in that collective or any later one.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Failure {
    collective: U64,
    rank: U32,
}

#[derive(Default)]
pub(super) struct Collectives {
    finished: u64,
    /// By parity, since a peer can be one collective ahead, and then by round.
    signals: [[Option<Call>; 32]; 2],
    claims: [HashMap<u32, Claim>; 2],
    /// The earliest that is known of.
    failure: Option<Failure>,
    /// The collective that is under way, or timed out.
    unfinished: Option<Call>,
    round: u32,
    signalled: bool,
}

impl Collectives {
    /// Nothing if the message is malformed.
    pub(super) fn take(&mut self, tag: Tag, bytes: &[u8], size: u32) -> Option<()> {
        let parity = usize::from(tag.get() & 1);
        match (tag.get() & !1, bytes) {
            (GREETING, []) => {}
            (SIGNAL, &[round, call]) => {
                *self.signals[parity].get_mut(usize::from(round))? =
                    Some(*Call::ALL.get(usize::from(call))?);
            }
            (FAILURE, _) => _ = self.note(Failure::read_from_bytes(bytes).ok()?),
            (CLAIM, _) => {
                let claim =
                    Claim::read_from_bytes(bytes).ok().filter(|claim| claim.rank.get() < size)?;
                self.claims[parity].insert(claim.rank.get(), claim);
            }
            _ => return None,
        }
        Some(())
    }

    fn note(&mut self, failure: Failure) -> Failure {
        let earlier = self.failure.filter(|known| known.collective <= failure.collective);
        *self.failure.insert(earlier.unwrap_or(failure))
    }

    /// The rank on which the current collective, or one before it, has failed.
    fn quitter(&self) -> Option<u32> {
        let failure = self.failure.filter(|failure| failure.collective.get() <= self.finished);
        failure.map(|failure| failure.rank.get())
    }

    fn parity(&self) -> usize {
        (self.finished % 2) as usize
    }
}

impl Device {
    /// Waits until the device with this index has called this on every rank.
    ///
    /// It does not [`flush`](Self::flush). After a time-out, calling it again resumes the wait.
    pub fn barrier(&mut self) -> Result<()> {
        self.state.disseminate(Call::Barrier)
    }

    /// Allocates `len` zeros, and learns where every other rank's are. Like a
    /// [`barrier`](Self::barrier), it must be called on every rank; their lengths may differ.
    ///
    /// ```
    /// # let job = bytelane::Job::join()?;
    /// # let mut device = job.device(0)?;
    /// let window = device.window(4096)?;
    /// let next = (job.rank() + 1) % job.size();
    /// device.put(b"hello", window.on(next)?.slice(0..5)?)?;
    /// device.barrier()?;
    ///
    /// let mut greeting = [0; 5];
    /// window.read(0, &mut greeting)?;
    /// assert_eq!(&greeting, b"hello");
    /// # Ok::<(), bytelane::Error>(())
    /// ```
    ///
    /// # Errors
    /// If one rank cannot allocate, all fail. A time-out cannot be resumed, and makes this and
    /// later collectives fail on every rank.
    pub fn window(&mut self, len: usize) -> Result<Window> {
        self.window_of(Region::new(&self.state.roster, len))
    }

    /// A [`window`](Self::window) whose part on this rank is `buffer`, as for
    /// [`Job::gpu_region`](crate::Job::gpu_region). Other ranks may make either call.
    pub fn gpu_window(&mut self, buffer: gpu::Buffer) -> Result<Window> {
        self.window_of(Region::on_gpu(&self.state.roster, buffer))
    }

    fn window_of(&mut self, own: Result<Region>) -> Result<Window> {
        let state = &mut **self.state;
        let (rank, parity) = (state.roster.rank(), state.collectives.parity());
        let claim = own.as_ref().map_or(Claim::nothing(rank), |own| Claim::of(own.span()));
        state.collectives.claims[parity].insert(rank, claim);
        state.disseminate(Call::Window)?;
        let claims = std::mem::take(&mut state.collectives.claims[parity]);
        let own = own?;
        let spans = (0..state.roster.size).map(|rank| match claims.get(&rank) {
            Some(claim) if !claim.is_nothing() => Ok(claim.to_span(&state.roster)),
            _ => Err(Error::System(format!(
                "rank {rank} could not allocate its part of the window; see its error"
            ))),
        });
        Ok(Window { own, spans: spans.collect::<Result<_>>()? })
    }

    pub(crate) fn wait_for_all_to_leave(&mut self) -> Result<()> {
        // Nobody will receive, and a peer's signal may be queued behind any amount.
        self.state.inbox.limit = usize::MAX;
        self.state.disseminate(Call::Leave)
    }
}

impl State {
    fn disseminate(&mut self, call: Call) -> Result<()> {
        if let Some(quitter) = self.collectives.quitter() {
            self.give_up();
            return Err(failed_on(quitter));
        }
        match self.collectives.unfinished {
            None => {}
            Some(Call::Barrier) if call == Call::Barrier => {}
            Some(earlier) => {
                let (earlier, call) = (earlier.name(), call.name());
                return Err(Error::Invalid(format!(
                    "`{call}` cannot start, since an earlier `{earlier}` on this device failed and is unfinished"
                )));
            }
        }
        self.run_rounds(call).inspect_err(|error| {
            let can_resume = call == Call::Barrier || self.collectives.unfinished.is_none();
            if !(can_resume && matches!(error, Error::Timeout(_))) {
                self.give_up();
            }
        })
    }

    /// Tells the ranks that would wait for this one's signals, and they tell theirs.
    fn give_up(&mut self) {
        let (collective, rank) = (self.collectives.finished.into(), self.roster.rank().into());
        let failure = self.collectives.note(Failure { collective, rank });
        let (size, label) = (self.roster.size, Tag::new(FAILURE).on(wire::COLLECTIVE));
        for distance in self.distances() {
            if let Ok(peer) = self.peer_behind(size - distance) {
                _ = self.post_note(peer, label, failure.as_bytes());
            }
        }
    }

    fn run_rounds(&mut self, call: Call) -> Result<()> {
        if self.collectives.finished == 0 && self.collectives.unfinished.is_none() {
            self.greet_signallers()?;
        }
        self.collectives.unfinished = Some(call);
        for distance in self.distances().skip(self.collectives.round as usize) {
            if !self.collectives.signalled {
                self.signal(call, distance)?;
                self.collectives.signalled = true;
            }
            self.await_signal(call, distance)?;
            (self.collectives.round, self.collectives.signalled) =
                (self.collectives.round + 1, false);
        }
        (self.collectives.round, self.collectives.unfinished) = (0, None);
        self.collectives.finished += 1;
        Ok(())
    }

    /// Whose signal the collective that is under way lacks.
    pub(super) fn awaited_collective(&mut self) -> Option<String> {
        let call = self.collectives.unfinished?;
        let peer = self.peer_behind(self.distances().nth(self.collectives.round as usize)?).ok()?;
        Some(format!("{} to get through `{}`", self.raw.whereabouts(peer), call.name()))
    }

    /// By round: how far each rank's signal goes.
    fn distances(&self) -> impl Iterator<Item = u32> + use<> {
        let size = self.roster.size;
        (0..u32::BITS).map(|round| 1 << round).take_while(move |&distance| distance < size)
    }

    fn rank_behind(&self, distance: u32) -> u32 {
        let (rank, size) = (self.roster.rank(), self.roster.size);
        rank.checked_sub(distance).unwrap_or_else(|| rank + (size - distance))
    }

    fn peer_behind(&mut self, distance: u32) -> Result<Peer> {
        self.peer(Endpoint { rank: self.rank_behind(distance), device: self.raw.name().index })
    }

    /// Only a connected peer's death is noticed, so this connects to those that will be waited for.
    fn greet_signallers(&mut self) -> Result<()> {
        for distance in self.distances() {
            let peer = self.peer_behind(distance)?;
            self.send_when_there_is_room(peer, Tag::new(GREETING).on(wire::COLLECTIVE), &[])?;
        }
        Ok(())
    }

    fn signal(&mut self, call: Call, distance: u32) -> Result<()> {
        let (size, parity) = (self.roster.size, self.collectives.parity());
        let peer = self.peer_behind(size - distance)?;
        let label = |tag| Tag::new(tag | parity as u16).on(wire::COLLECTIVE);
        // Each rank passes on the claims that it has gathered and its peer lacks.
        let claims = if call == Call::Window { distance.min(size - distance) } else { 0 };
        for behind in 0..claims {
            let rank = self.rank_behind(behind);
            let claim =
                self.collectives.claims[parity].get(&rank).copied().unwrap_or(Claim::nothing(rank));
            self.send_when_there_is_room(peer, label(CLAIM), claim.as_bytes())?;
        }
        self.send_when_there_is_room(
            peer,
            label(SIGNAL),
            &[self.collectives.round as u8, call as u8],
        )
    }

    fn await_signal(&mut self, call: Call, distance: u32) -> Result<()> {
        let peer = self.peer_behind(distance)?;
        let (parity, round) = (self.collectives.parity(), self.collectives.round as usize);
        self.tend_until(self.timeout, |state| {
            state.collectives.signals[parity][round].is_some()
                || state.collectives.quitter().is_some()
                || state.directory.fates.contains_key(&peer)
        })?;
        match self.collectives.signals[parity][round].take_if(|theirs| *theirs == call) {
            Some(_) => Ok(()),
            None => Err(match self.collectives.signals[parity][round] {
                None => self.directory.fates.get(&peer).cloned().unwrap_or_else(|| {
                    failed_on(self.collectives.quitter().expect("one of the three"))
                }),
                Some(theirs) => Error::Invalid(format!(
                    "rank {} called `{}` where this rank called `{}`; make the same collective calls on every rank",
                    self.rank_behind(distance),
                    theirs.name(),
                    call.name(),
                )),
            }),
        }
    }
}

fn failed_on(rank: u32) -> Error {
    Error::System(format!(
        "a collective has failed on rank {rank}, so no more can finish on this device; see its error"
    ))
}
