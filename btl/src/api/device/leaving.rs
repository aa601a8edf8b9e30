//! A device's part in leaving the job, and how a receive learns that nobody is left to send.
//!
//! A rank that waits for a message, and has the signal that the rank before it is leaving, starts a
//! roll call. Each rank passes that to the next once it is leaving itself, and adds how much it has
//! ever posted to the caller. So when it comes back, the caller knows what is still on its way.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::collective::{self, CONTEXT, Call, ROLL_CALL, ROLL_CALL_ENDED, TYPE_NAMES, behind};
use super::{Device, State};
use crate::raw::{self, Envelope};
use crate::{Error, Result};

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Tally {
    caller: U32,
    posted: U64,
}

/// This rank's own.
#[derive(Clone, Copy, Default)]
pub(super) enum RollCall {
    #[default]
    Unstarted,
    Started,
    /// The others are all leaving, and have posted this much.
    Ended(u64),
}

impl Device {
    pub(crate) fn wait_for_all_to_leave(&mut self) -> Result<()> {
        collective::run(&mut self.state, Call::Leave, &mut Vec::new())
    }

    pub(crate) fn discard_messages(&mut self) {
        let mut engine = self.state.raw.state();
        while discard(&mut engine) {}
    }
}

/// Drops the program's messages. True if there may be more.
fn discard(engine: &mut raw::State) -> bool {
    let has_more = engine.discard_arrivals();
    engine.discard_unexpected(None, |envelope| envelope.context < TYPE_NAMES);
    has_more
}

/// What device 0 does while it waits for the others to leave. Nobody will receive any more.
pub(super) fn progress(state: &mut State) {
    let mut engine = state.raw.state();
    if engine.is_worth_polling() {
        discard(&mut engine);
    }
    drop(engine);
    while let Some(Ok(Tally { caller, posted })) = collective::take(state, None, ROLL_CALL) {
        let mut name = state.raw.name();
        name.process.rank = caller.get();
        let posted = posted.get().saturating_add(state.roster.engine.posted_to(name));
        pass_on(state, Tally { caller, posted: posted.into() });
    }
}

/// Fails if no message can ever come. Another thread could send one, or wake this one, so that is
/// certain only for a rank's only device, without a waker.
pub(super) fn check_for_senders(state: &mut State) -> Result<()> {
    let is_alone = state.roster.engine.record().devices == 1 && !state.waker.is_shared();
    if is_alone { check_for_other_ranks(state) } else { Ok(()) }
}

/// Likewise for a communicator, which no other thread can reach.
pub(super) fn check_for_members(state: &mut State) -> Result<()> {
    let is_idle = state.raw.index() == 0 && state.raw.fast_path().is_flushed();
    if is_idle { check_for_other_ranks(state) } else { Ok(()) }
}

fn check_for_other_ranks(state: &mut State) -> Result<()> {
    let (rank, size) = (state.roster.rank(), state.roster.size);
    let previous = rank.checked_sub(1).unwrap_or(size - 1);
    let is_leaving = Envelope { context: CONTEXT, source: previous, tag: Call::Leave as i32 };
    let Some(signal) = state.raw.state().probe(is_leaving.into()) else { return Ok(()) };
    if let RollCall::Unstarted = state.roll_call {
        state.roll_call = RollCall::Started;
        pass_on(state, Tally { caller: rank.into(), posted: 0.into() });
    }
    if let Some(tally) = collective::take::<Tally>(state, Some(previous), ROLL_CALL_ENDED) {
        state.roll_call = RollCall::Ended(tally?.posted.get());
    }
    let RollCall::Ended(posted) = state.roll_call else { return Ok(()) };
    let posted = posted.saturating_add(state.roster.engine.posted_to(state.raw.name()));
    let engine = state.raw.state();
    let taken: u64 = engine.messenger.peers.iter().map(|(_, peer)| peer.grants.taken()).sum();
    match taken >= posted && engine.arrivals.is_empty() {
        true => Err(Error::PeerLeft { peer: engine.messenger.peers[signal.peer].name }),
        false => Ok(()),
    }
}

/// If the next rank has gone, leaving fails on every rank, which the caller then hears of.
fn pass_on(state: &mut State, tally: Tally) {
    if let Ok((next, peer)) = behind(state, state.roster.size - 1) {
        let tag = if next == tally.caller.get() { ROLL_CALL_ENDED } else { ROLL_CALL };
        _ = collective::send(state, peer, tag, tally.as_bytes());
    }
}
