//! The initiator's side of a put, get or atomic that is emulated with messages.

use std::ptr::slice_from_raw_parts;

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

use super::Advance;
use super::wire::{self, Answer, Command, label};
use crate::messaging::requests::Stage;
use crate::messaging::{Messenger, Owner, RequestId, Work};
use crate::transport::{Operation, Outgoing};
use crate::{Error, Peer, sys};

/// Takes a transfer from its transport.
pub(super) fn begin(messenger: &mut Messenger, id: RequestId) {
    let is_gpu_part = matches!(messenger.requests[id].owner, Owner::Gpu(_));
    let (peer, operation, stage) = messenger.requests[id].transfer();
    *stage = Stage::Requesting { sent: 0 };
    let entry = &mut messenger.peers[peer];
    entry.emulated += 1;
    // CUDA IPC is no fallback, so those that involve a GPU count once they are staged.
    entry.traffic.fallbacks += u64::from(!is_gpu_part && !operation.involves_gpu());
}

/// Sends the transfer's next message.
pub(super) fn send_next(messenger: &mut Messenger, id: RequestId) -> Advance {
    let (peer, operation, &mut Stage::Requesting { sent }) = messenger.requests[id].transfer()
    else {
        unreachable!("a transfer that is being emulated");
    };
    let mut piece: *const [u8] = &[];
    let mut stage = Stage::Requested { received: 0 };
    let (tag, arguments) = match operation {
        Operation::Put { from, .. } => {
            let len = wire::piece_len(&messenger.peers[peer].route).min(from.len() - sent);
            piece = slice_from_raw_parts(from.cast::<u8>().wrapping_add(sent), len);
            if sent + len < from.len() {
                stage = Stage::Requesting { sent: sent + len };
            }
            (wire::PUT, [sent as u64, 0])
        }
        Operation::Get { .. } => (wire::GET, [0, 0]),
        Operation::Atomic { atomic, .. } => wire::atomic_to_wire(atomic.op),
    };
    let command = Command::new(id, &operation, arguments.map(U64::new));
    // SAFETY: the poster keeps a put's bytes valid until the request ends.
    let message = unsafe { Outgoing::from_raw(label(tag), command.as_bytes(), piece) };
    if !messenger.transmit(peer, &message) {
        return Advance::Blocked;
    }
    messenger.requests[id].work = Work::Transfer(operation, stage);
    if matches!(stage, Stage::Requested { .. }) {
        return Advance::Launched;
    }
    messenger.peers[peer].reminder.reset();
    Advance::Partial
}

/// `on_decline` is given a delegated transfer that must be staged, and the reason. Nothing if the
/// answer is malformed.
pub(super) fn take_answer(
    messenger: &mut Messenger,
    (peer, tag, bytes): (Peer, u16, &[u8]),
    on_decline: impl FnOnce(&mut Messenger, RequestId, String),
) -> Option<()> {
    let (answer, piece) = Answer::read_from_prefix(bytes).ok()?;
    let id = RequestId::from_bits(answer.id.get());
    messenger.requests.get(id).filter(|request| request.peer == Some(peer))?;
    if tag == wire::DENIED
        && matches!(messenger.requests[id].work, Work::Transfer(_, Stage::Pipelined { .. }))
    {
        messenger.end(id, Err(Error::NoSuchRegion { peer: messenger.peers[peer].name }), None);
        return Some(());
    }
    let Work::Transfer(operation, Stage::Requested { received }) = &mut messenger.requests[id].work
    else {
        return None;
    };
    let entry = &mut messenger.peers[peer];
    entry.reminder.reset();
    let reason = || String::from_utf8_lossy(piece).into_owned();
    let result = match (tag, *operation) {
        (wire::DONE, _) if operation.involves_gpu() => Ok(0),
        (wire::FAILED, _) => Err(Error::Gpu(format!("at {}: {}", entry.name, reason()))),
        (wire::DECLINED, _) if operation.local().0.key.is_gpu() => {
            on_decline(messenger, id, reason());
            return Some(());
        }
        (wire::DATA, Operation::Get { to, .. }) if !operation.involves_gpu() => {
            let fits = piece.len() <= to.len() - *received;
            (fits && answer.value.get() == *received as u64).then_some(())?;
            // SAFETY: the piece fits in the get's buffer, which is valid until the request ends.
            unsafe { sys::copy(piece.as_ptr(), to.cast::<u8>().add(*received), piece.len()) };
            *received += piece.len();
            if *received < to.len() {
                return Some(());
            }
            Ok(0)
        }
        (wire::DONE, Operation::Put { .. } | Operation::Atomic { .. }) => Ok(answer.value.get()),
        (wire::DENIED, _) => Err(Error::NoSuchRegion { peer: entry.name }),
        _ => return None,
    };
    messenger.end(id, result, None);
    Some(())
}
