//! Gets that go through the ring for as long as their target helps.
//!
//! Two cores that copy through a ring are faster than the kernel's one copy, but a ring needs its
//! sender. So the initiator asks for pieces, which come from the front, and while none comes it reads
//! from the back by itself. The ends may overlap, since both have the same bytes. The initiator then
//! tells the target to stop, and the get ends once the target is not in the midst of a piece.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use zerocopy::{FromBytes, IntoBytes};

use super::wire::{self, Answer, Command, label};
use crate::messaging::requests::Stage;
use crate::messaging::{Messenger, RequestId, Work};
use crate::transport::{Operation, Outgoing, TransportId};
use crate::{Peer, sys};

/// A target that is polling has sent its first piece by now, even from a far core. A read by the
/// kernel takes several times as long, so little is lost on one that is computing.
const FIRST_PATIENCE: Duration = Duration::from_micros(2);

/// One that has begun may be copying the pieces of its own gets.
const PATIENCE: Duration = Duration::from_micros(20);

/// The most that is read between two looks for pieces.
const LONGEST_READ: usize = 256 << 10;

/// One target's gets, in the order in which it serves them.
struct Pipeline {
    peer: Peer,
    gets: VecDeque<RequestId>,
    has_answered: bool,
    /// When a look first found no piece, if none has come since.
    silent_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Pipelines {
    running: Vec<Pipeline>,
    /// The queues of those that have ended, so that the next allocates nothing.
    spare: Vec<VecDeque<RequestId>>,
    /// Gets that have all their bytes, and wait for their target to finish a piece.
    stopping: Vec<(Peer, RequestId)>,
}

impl Pipelines {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.running.is_empty() && self.stopping.is_empty()
    }

    /// Asks for the pieces of a transfer that has not started, if that is the best way and can be done.
    pub(super) fn try_start(&mut self, messenger: &mut Messenger, id: RequestId) -> bool {
        let is_awaited = messenger.requests[id].is_awaited;
        let (peer, operation, _) = messenger.requests[id].transfer();
        let (from, len) = operation.target();
        let command = Command::new(id, &operation, Default::default());
        let has_started = is_awaited
            && messenger.peers[peer].route.id == TransportId::Shm
            && !(operation.involves_gpu() || from.is_movable())
            && messenger.transports.shm.prefers_ring(peer, from, len)
            && messenger.transmit(
                peer,
                &Outgoing::new(label(wire::PIPELINED_GET), command.as_bytes(), &[]),
            );
        if has_started {
            *messenger.requests[id].transfer().2 = Stage::Pipelined { start: 0, end: len };
            messenger.peers[peer].emulated += 1;
            match self.running.iter_mut().find(|it| it.peer == peer) {
                Some(pipeline) => pipeline.gets.push_back(id),
                None => {
                    let mut gets = self.spare.pop().unwrap_or_default();
                    gets.push_back(id);
                    self.running.push(Pipeline {
                        peer,
                        gets,
                        has_answered: false,
                        silent_since: None,
                    });
                }
            }
        }
        has_started
    }

    /// Nothing if it is malformed.
    pub(super) fn take_piece(
        &mut self,
        messenger: &mut Messenger,
        peer: Peer,
        bytes: &[u8],
    ) -> Option<()> {
        let (answer, piece) = Answer::read_from_prefix(bytes).ok()?;
        let id = RequestId::from_bits(answer.id.get());
        messenger.peers[peer].reminder.reset();
        if let Some(pipeline) = self.running.iter_mut().find(|it| it.peer == peer) {
            (pipeline.has_answered, pipeline.silent_since) = (true, None);
        }
        if !is_missing_bytes(messenger, id) {
            return Some(());
        }
        let request = &mut messenger.requests[id];
        let Work::Transfer(Operation::Get { to, .. }, Stage::Pipelined { start, end }) =
            &mut request.work
        else {
            return None;
        };
        (request.peer == Some(peer) && answer.value.get() == *start as u64).then_some(())?;
        let len = piece.len().min(*end - *start);
        // SAFETY: it fits in the get's buffer, which is valid until the request ends.
        unsafe { sys::copy(piece.as_ptr(), to.cast::<u8>().add(*start), len) };
        *start += len;
        if start == end {
            finish(messenger, id, &mut self.stopping);
            self.forget_ended(messenger);
        }
        Some(())
    }

    /// Reads from the targets that have fallen silent.
    pub(super) fn progress(&mut self, messenger: &mut Messenger) {
        self.stopping.retain(|&(peer, id)| {
            messenger.requests.is_running(id) && !try_end(messenger, peer, id)
        });
        self.forget_ended(messenger);
        // Nothing would wake a sleeper when it is time to read.
        messenger.activity.moved = true;
        if messenger.transports.shm.has_message() {
            return;
        }
        let now = Instant::now();
        for Pipeline { gets, has_answered, silent_since, .. } in &mut self.running {
            let patience = if *has_answered { PATIENCE } else { FIRST_PATIENCE };
            if now - *silent_since.get_or_insert(now) >= patience
                && !read_from_back(messenger, gets[0], &mut self.stopping)
            {
                gets.clear();
            }
        }
        self.forget_ended(messenger);
    }

    fn forget_ended(&mut self, messenger: &Messenger) {
        let ended = self.running.extract_if(.., |Pipeline { gets, .. }| {
            while gets.front().is_some_and(|&id| !is_missing_bytes(messenger, id)) {
                gets.pop_front();
            }
            gets.is_empty()
        });
        self.spare.extend(ended.map(|it| it.gets));
    }
}

/// False if the kernel refuses, which leaves the target's gets to its pieces.
fn read_from_back(
    messenger: &mut Messenger,
    id: RequestId,
    stopping: &mut Vec<(Peer, RequestId)>,
) -> bool {
    let (peer, Operation::Get { from, to, .. }, Stage::Pipelined { start, end }) =
        messenger.requests[id].transfer()
    else {
        unreachable!("it is a pipelined get");
    };
    let len = (*end - *start).min(to.len().div_ceil(2)).min(LONGEST_READ);
    let offset = *end - len;
    // SAFETY: the range lies in the get's buffer, and its target keeps its own until it is told.
    if !unsafe {
        messenger.transports.shm.read(peer, from.offset(offset), to.cast::<u8>().add(offset), len)
    } {
        return false;
    }
    *end = offset;
    messenger.peers[peer].reminder.reset();
    if start == end {
        finish(messenger, id, stopping);
    }
    true
}

fn is_missing_bytes(messenger: &Messenger, id: RequestId) -> bool {
    messenger.requests.is_running(id)
        && !matches!(messenger.requests[id].work,
            Work::Transfer(_, Stage::Pipelined { start, end }) if start == end)
}

fn finish(messenger: &mut Messenger, id: RequestId, stopping: &mut Vec<(Peer, RequestId)>) {
    let (peer, operation, &mut stage) = messenger.requests[id].transfer();
    if matches!(stage, Stage::Pipelined { end, .. } if end == operation.target().1) {
        return messenger.end(id, Ok(0), None);
    }
    messenger.transports.shm.stops_to(peer).inspect(|stops| stops.announce());
    let command = Command::new(id, &operation, Default::default());
    // A target that has gone needs none.
    _ = messenger.post_control(peer, label(wire::STOP), command.as_bytes());
    if !try_end(messenger, peer, id) {
        stopping.push((peer, id));
    }
}

fn try_end(messenger: &mut Messenger, peer: Peer, id: RequestId) -> bool {
    let is_copying = messenger.transports.shm.stops_to(peer).is_some_and(|it| it.is_copying());
    if !is_copying {
        messenger.end(id, Ok(0), None);
    }
    !is_copying
}
