//! Cuts transfers into chunks, spreads those over a link's paths, and posts them.

use std::ptr::slice_from_raw_parts_mut;

use bytelane_fabric::{self as fabric, Buffer, Code, Endpoint};

use super::event_queue::{EventQueues, Report};
use super::link::{Link, LinkId};
use super::path::Path;
use super::rail::{Rail, Work};
use super::rails::Rails;
use super::transfers::{Local, Transfer, TransferId, Transfers};
use super::wire::MAX_MESSAGE;
use crate::Result;
use crate::sys;
use crate::transport::{Atomic, AtomicOp, Operation, Width};

/// A shorter transfer is not worth spreading over several paths.
const SMALLEST_STRIPE: usize = 64 << 10;

/// A NIC may promise that each aligned piece of this size lands in order, so no stripe ends in one.
const ORDERED_UNIT: usize = 128;

/// Frames queue behind chunks, and a slow path should not be left with a long one.
const LARGEST_CHUNK: usize = 2 << 20;

/// What the provider may hold for one path.
const MOST_CHUNKS: usize = 32;
const MOST_LOAD: usize = 8 << 20;

/// One operation of the provider's.
#[derive(Clone, Copy)]
pub(super) struct Chunk {
    pub(super) link: LinkId,
    transfer: TransferId,
    step: Step,
    path: usize,
    offset: usize,
    len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Move,
    Atomic,
    /// Reads back a put's last byte, for NICs that complete a write before it is in memory.
    ReadBack,
}

impl Transfers {
    /// Posts what the link's paths have room for. False if the provider has none.
    pub(super) fn post_chunks(
        &mut self,
        link: &mut Link,
        rails: &mut Rails,
        queues: &mut EventQueues,
    ) -> bool {
        while let Some(&id) = link.ready.front() {
            let transfer = &mut self.all[id];
            let limit = rails.iter().map(|rail| rail.endpoint.limits().max_transfer).min();
            let Some(chunk) = next_chunk(id, transfer, link, limit.unwrap_or(0)) else {
                link.ready.pop_front();
                continue;
            };
            let path = &mut link.paths[chunk.path];
            // The next chunk to end schedules the link again.
            if path.chunks >= MOST_CHUNKS || path.load >= MOST_LOAD {
                return true;
            }
            let rail = &mut rails[path.rail];
            let was_taken = match post(rail, path, transfer, chunk) {
                Ok(was_taken) => was_taken,
                // Some providers refuse memory that they have not been asked to register, such as
                // a read-only source.
                Err(error) => {
                    link.ready.pop_front();
                    (link.fallback, transfer.is_refused) = (Some(error.to_string()), true);
                    if transfer.chunks == 0 {
                        self.finish(link, queues, id, Report::Emulate);
                    }
                    continue;
                }
            };
            path.liveness.is_refused = !was_taken;
            if !was_taken {
                path.liveness.expect_ack();
                return false;
            }
            (path.chunks, path.load) = (path.chunks + 1, path.load + chunk.len);
            transfer.chunks += 1;
            link.atomics += usize::from(chunk.step == Step::Atomic);
            transfer.unconfirmed.retain(|earlier| earlier.path != chunk.path);
            if chunk.step != Step::ReadBack {
                transfer.posted += chunk.len;
                let is_put = matches!(transfer.operation, Operation::Put { .. });
                // A NIC's completion covers host memory. Only a read pushes its writes into a GPU's.
                let is_certain =
                    rail.endpoint.limits().confirms_delivery && !transfer.key().is_gpu();
                if is_put && !is_certain {
                    transfer.unconfirmed.push(chunk);
                }
            }
            if transfer.posted == transfer.len()
                && (chunk.step != Step::ReadBack || transfer.unconfirmed.is_empty())
            {
                link.ready.pop_front();
            }
        }
        true
    }

    /// # Safety
    /// `result` must hold the frame of the chunk's slot, as the chunk left it, if it has succeeded.
    pub(super) unsafe fn end_chunk(
        &mut self,
        (link, rails): (&mut Link, &Rails),
        queues: &mut EventQueues,
        chunk: Chunk,
        result: Result<*const u8, Code>,
    ) {
        let (id, path) = (chunk.transfer, &mut link.paths[chunk.path]);
        (path.chunks, path.load) = (path.chunks - 1, path.load - chunk.len);
        path.liveness.has_moved |= result.is_ok();
        link.atomics -= usize::from(chunk.step == Step::Atomic);
        // An atomic can outlast its link.
        let Some(transfer) = self.all.get_mut(id) else { return };
        transfer.chunks -= 1;
        let value = match result {
            // SAFETY: the caller's promise.
            Ok(frame) => unsafe { unstage(transfer, chunk, frame) },
            // Messages redo it on another path. An atomic may have taken effect, so it cannot be redone.
            Err(_) if link.can_move() && chunk.step != Step::Atomic => {
                _ = link.paths[chunk.path].is_used && link.rescue(0);
                link.ready.retain(|&other| other != id);
                transfer.is_refused = true;
                0
            }
            Err(code) => return link.on_failure(rails, "a put, get or atomic", code),
        };
        link.reached_gpu |= transfer.operation.involves_gpu();
        if chunk.step != Step::ReadBack {
            transfer.ended += chunk.len;
        }
        if transfer.is_refused && transfer.chunks == 0 {
            self.finish(link, queues, id, Report::Emulate);
        } else if transfer.has_moved_everything() && transfer.chunks == 0 {
            if transfer.unconfirmed.is_empty() {
                self.finish(link, queues, id, |id| Report::Finished(id, Ok(value)));
            } else if chunk.step == Step::Move {
                link.make_ready(id);
            }
        }
    }
}

fn next_chunk(id: TransferId, transfer: &Transfer, link: &Link, limit: usize) -> Option<Chunk> {
    if transfer.has_moved_everything() {
        let last = transfer.unconfirmed.last()?;
        return Some(Chunk {
            step: Step::ReadBack,
            offset: last.offset + last.len - 1,
            len: 1,
            ..*last
        });
    }
    let used = || (0..link.paths.len()).filter(|&at| link.paths[at].is_used);
    let stripes = (transfer.len() / SMALLEST_STRIPE).min(used().count()).max(1);
    let path =
        if stripes == 1 { link.main } else { used().min_by_key(|&at| link.paths[at].load)? };
    let longest = transfer.len().div_ceil(stripes).next_multiple_of(ORDERED_UNIT);
    let room = if let Local::Staged = transfer.local { MAX_MESSAGE } else { LARGEST_CHUNK };
    let longest = longest.min(room).min(limit);
    let (offset, len) = (transfer.posted, longest.min(transfer.len() - transfer.posted));
    let step =
        if let Operation::Atomic { .. } = transfer.operation { Step::Atomic } else { Step::Move };
    Some(Chunk { link: link.id, transfer: id, step, path, offset, len })
}

/// False if there is no room.
fn post(rail: &mut Rail, path: &Path, transfer: &Transfer, chunk: Chunk) -> Result<bool> {
    let Some(slot) = rail.take_slot(path.chunks) else { return Ok(false) };
    let remote_key = transfer.remote_key.expect("a transfer that is ready has one");
    let [key, base] = remote_key.keys[path.far_rail];
    let offset = transfer.operation.target().0.address - remote_key.start + chunk.offset as u64;
    let remote = fabric::Remote { peer: path.address, key, address: base.wrapping_add(offset) };
    let frame = rail.slots.frame(slot).cast::<u8>();
    let buffer = match (&transfer.local, transfer.operation) {
        _ if chunk.step == Step::ReadBack => rail.slots.buffer(slot, chunk.len),
        (_, Operation::Atomic { .. }) => rail.slots.buffer(slot, 3 * chunk.len),
        (Local::Staged, _) => rail.slots.buffer(slot, chunk.len),
        (Local::Directly, _) => Buffer::unregistered(local_part(transfer, chunk)),
        (Local::Pinned(pinned), _) => {
            pinned.buffer(path.rail, local_part(transfer, chunk)).expect("it was pinned for this")
        }
    };
    // SAFETY: the poster keeps the local memory valid, and the key the remote, until the transfer
    // ends, which is after its chunks. The slot is ours, and as long as `buffer` if that lies in it.
    rail.post(slot, Work::Chunk(chunk), |endpoint, context| unsafe {
        match transfer.operation {
            Operation::Put { .. } if chunk.step == Step::Move => {
                if let Local::Staged = transfer.local {
                    sys::copy(local_part(transfer, chunk).cast(), frame, chunk.len);
                }
                endpoint.write(remote, buffer, context)
            }
            Operation::Put { .. } | Operation::Get { .. } => endpoint.read(remote, buffer, context),
            Operation::Atomic { atomic, .. } => {
                let (op, width, operands) = translate(atomic);
                match atomic.width {
                    Width::U32 => frame.cast::<[u32; 2]>().write(operands.map(|word| word as u32)),
                    Width::U64 => frame.cast::<[u64; 2]>().write(operands),
                }
                endpoint.atomic(remote, op, width, buffer, context)
            }
        }
    })
}

/// Takes what a chunk has left in its slot's `frame`, and returns an atomic's result.
///
/// # Safety
/// The chunk must have succeeded, and the frame be as it left it.
unsafe fn unstage(transfer: &Transfer, chunk: Chunk, frame: *const u8) -> u64 {
    // SAFETY: the provider wrote these bytes, and a get's memory is valid until its transfer ends.
    unsafe {
        match (transfer.operation, &transfer.local) {
            (Operation::Atomic { atomic: Atomic { width: Width::U32, .. }, .. }, _) => {
                return frame.cast::<u32>().add(2).read().into();
            }
            (Operation::Atomic { .. }, _) => return frame.cast::<u64>().add(2).read(),
            (Operation::Get { .. }, Local::Staged) => {
                sys::copy(frame, local_part(transfer, chunk).cast(), chunk.len);
            }
            _ => {}
        }
    }
    0
}

fn local_part(transfer: &Transfer, chunk: Chunk) -> *mut [u8] {
    let start: *mut u8 = match transfer.operation {
        Operation::Put { from, .. } => from.cast_mut().cast(),
        Operation::Get { to, .. } => to.cast(),
        Operation::Atomic { .. } => unreachable!("an atomic has no local memory"),
    };
    slice_from_raw_parts_mut(start.wrapping_add(chunk.offset), chunk.len)
}

/// Local ranks use the CPU's atomics on the same words, so a NIC's own would not do.
pub(super) fn can_apply(endpoint: &Endpoint, atomic: Atomic) -> bool {
    let (op, width, _) = translate(atomic);
    endpoint.limits().has_cpu_atomics && endpoint.supports(op, width)
}

fn translate(Atomic { op, width }: Atomic) -> (fabric::AtomicOp, fabric::Width, [u64; 2]) {
    let (op, operands) = match op {
        AtomicOp::Add(operand) => (fabric::AtomicOp::Add, [operand, 0]),
        AtomicOp::And(operand) => (fabric::AtomicOp::And, [operand, 0]),
        AtomicOp::Or(operand) => (fabric::AtomicOp::Or, [operand, 0]),
        AtomicOp::Xor(operand) => (fabric::AtomicOp::Xor, [operand, 0]),
        AtomicOp::Swap(operand) => (fabric::AtomicOp::Swap, [operand, 0]),
        AtomicOp::CompareSwap { expected, new } => (fabric::AtomicOp::CompareSwap, [new, expected]),
    };
    let width = if width == Width::U32 { fabric::Width::U32 } else { fabric::Width::U64 };
    (op, width, operands)
}
