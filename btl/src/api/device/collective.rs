//! Barriers and windows, by dissemination: in round `k` each rank signals the one `2^k` further on.
//!
//! The signals are matched messages, so one that comes early waits for its collective.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::wait::Wait;
use super::{Device, Endpoint, State, leaving};
use crate::api::region::Claim;
use crate::raw::{Awaited, Envelope, Pattern};
use crate::{Error, Peer, Region, Result, Window, gpu};

pub(super) const CONTEXT: u32 = u32::MAX;

/// The library's other context. Communicators have those below it.
pub(crate) const TYPE_NAMES: u32 = CONTEXT - 1;

// A signal's tag is its call. These are negative, so that a receive of any signal passes them.
pub(super) const CLAIM: i32 = -1;
pub(super) const FAILURE: i32 = -2;
pub(super) const ROLL_CALL: i32 = -3;
pub(super) const ROLL_CALL_ENDED: i32 = -4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Barrier,
    Window,
    Leave,
}

const CALL_NAMES: [&str; 3] = ["barrier", "window", "leave"];

impl Call {
    fn name(self) -> &'static str {
        CALL_NAMES[self as usize]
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
    /// The earliest that is known of.
    failure: Option<Failure>,
    /// The collective that is under way, or timed out.
    unfinished: Option<Call>,
    round: u32,
    has_signalled: bool,
}

impl Collectives {
    fn note(&mut self, failure: Failure) -> Failure {
        let earlier = self.failure.filter(|known| known.collective <= failure.collective);
        *self.failure.insert(earlier.unwrap_or(failure))
    }
}

impl Device {
    /// Waits until the device with this index has called this on every rank.
    ///
    /// It does not [`flush`](Self::flush), so a posted send may arrive after it. After a time-out,
    /// calling it again resumes the wait.
    pub fn barrier(&mut self) -> Result<()> {
        run(&mut self.state, Call::Barrier, &mut Vec::new())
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
        let (rank, size) = (state.roster.rank(), state.roster.size);
        let mut claims = vec![Claim::of_allocation(&own, rank)];
        run(state, Call::Window, &mut claims)?;
        let own = own?;
        claims.reverse();
        claims.rotate_left((size - 1 - rank) as usize);
        let spans = (0..).zip(claims).map(|(rank, claim)| match claim.rank.get() == rank {
            true => claim.to_part(&state.roster),
            false => Err(malformed()),
        });
        Ok(Window { own, spans: spans.collect::<Result<_>>()? })
    }
}

/// For a window, `claims` has this rank's, and is given those of the ranks behind it, nearest first.
pub(super) fn run(state: &mut State, call: Call, claims: &mut Vec<Claim>) -> Result<()> {
    check_for_failure(state).inspect_err(|_| give_up(state))?;
    match state.collectives.unfinished {
        None => {}
        Some(Call::Barrier) if call == Call::Barrier => {}
        Some(earlier) => {
            let (earlier, call) = (earlier.name(), call.name());
            return Err(Error::Invalid(format!(
                "`{call}` cannot start, since an earlier `{earlier}` on this device failed and is unfinished"
            )));
        }
    }
    run_rounds(state, call, claims).inspect_err(|error| {
        if call != Call::Barrier || !matches!(error, Error::Timeout(_) | Error::Deadlock { .. }) {
            give_up(state);
        }
    })
}

fn run_rounds(state: &mut State, call: Call, claims: &mut Vec<Claim>) -> Result<()> {
    let size = state.roster.size;
    if state.collectives.unfinished.replace(call).is_none() && state.collectives.finished == 0 {
        for distance in distances(size) {
            let (_, peer) = behind(state, distance)?;
            state.raw.state().messenger.watch_peer(peer);
        }
    }
    let step = if call == Call::Leave { leaving::progress } else { State::progress_and_fetch };
    for distance in distances(size).skip(state.collectives.round as usize) {
        // Each rank passes on the claims that it has gathered and its peer lacks.
        let count = claims.len().min((size - distance) as usize);
        let ((_, target), (source, peer)) =
            (behind(state, size - distance)?, behind(state, distance)?);
        if !state.collectives.has_signalled {
            claims[..count]
                .iter()
                .try_for_each(|claim| send(state, target, CLAIM, claim.as_bytes()))?;
            send(state, target, call as i32, &[])?;
            state.collectives.has_signalled = true;
        }
        let has_gone = |it: &mut State| !it.raw.fast_path().messenger.peers[target].has_backlog();
        Wait::new(Awaited::Room(target, 0), state.timeout).until(state, step, has_gone)?;
        Wait::new(Awaited::Signal(peer, call.name()), state.timeout).repeat(state, |state| {
            step(state);
            take_signal(state, (source, peer), call)
        })?;
        for _ in 0..count {
            claims.push(take(state, Some(source), CLAIM).unwrap_or_else(|| Err(malformed()))?);
        }
        (state.collectives.round, state.collectives.has_signalled) =
            (state.collectives.round + 1, false);
    }
    (state.collectives.round, state.collectives.unfinished) = (0, None);
    state.collectives.finished += 1;
    Ok(())
}

fn take_signal(state: &mut State, (source, peer): (u32, Peer), call: Call) -> Result<Option<()>> {
    let any_signal = Pattern { context: CONTEXT, source: Some(source), tag: None };
    let mut engine = state.raw.state();
    let Some(tag) = engine.probe(any_signal).map(|status| status.envelope.tag) else {
        engine.messenger.peers[peer].check()?;
        drop(engine);
        return check_for_failure(state).map(|()| None);
    };
    if tag == call as i32 {
        return Ok(engine.take_note(any_signal, |_| ()));
    }
    Err(CALL_NAMES.get(tag as usize).map_or_else(malformed, |theirs| {
        Error::Invalid(format!(
            "rank {source} called `{theirs}` where this rank called `{}`; make the same collective calls on every rank",
            call.name(),
        ))
    }))
}

/// Fails if the current collective, or one before it, has failed on some rank.
fn check_for_failure(state: &mut State) -> Result<()> {
    while let Some(failure) = take(state, None, FAILURE) {
        state.collectives.note(failure?);
    }
    let Collectives { failure, finished, .. } = state.collectives;
    failure.filter(|failure| failure.collective.get() <= finished).map_or(Ok(()), |failure| {
        Err(Error::System(format!(
            "a collective has failed on rank {}, so no more can finish on this device; see its error",
            failure.rank
        )))
    })
}

/// Tells the ranks that would wait for this one's signals, and they tell theirs.
fn give_up(state: &mut State) {
    let (collective, rank) = (state.collectives.finished.into(), state.roster.rank().into());
    let (failure, size) = (state.collectives.note(Failure { collective, rank }), state.roster.size);
    for distance in distances(size) {
        if let Ok((_, peer)) = behind(state, size - distance) {
            _ = send(state, peer, FAILURE, failure.as_bytes());
        }
    }
}

/// By round: how far each rank's signal goes.
fn distances(size: u32) -> impl Iterator<Item = u32> {
    (0..u32::BITS).map(|round| 1 << round).take_while(move |&distance| distance < size)
}

/// The rank that is `distance` behind this one, and its device that has this one's index.
pub(super) fn behind(state: &mut State, distance: u32) -> Result<(u32, Peer)> {
    let (rank, size) = (state.roster.rank(), state.roster.size);
    let rank = rank.checked_sub(distance).unwrap_or_else(|| rank + (size - distance));
    Ok((rank, state.peer(Endpoint { rank, device: state.raw.index() })?))
}

pub(super) fn send(state: &mut State, peer: Peer, tag: i32, bytes: &[u8]) -> Result<()> {
    let envelope = Envelope { context: CONTEXT, source: state.roster.rank(), tag };
    state.raw.state().post_note(peer, envelope, bytes)
}

pub(super) fn take<T: FromBytes>(
    state: &mut State,
    source: Option<u32>,
    tag: i32,
) -> Option<Result<T>> {
    let pattern = Pattern { context: CONTEXT, source, tag: Some(tag) };
    state.raw.state().take_note(pattern, |bytes| T::read_from_bytes(bytes).map_err(|_| malformed()))
}

fn malformed() -> Error {
    Error::Malformed("message of a collective".into())
}
