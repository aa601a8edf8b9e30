//! Gives the engine runs of the host's memory, whatever a call's buffers are.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::slice_from_raw_parts_mut;

use bytelane::raw::Blocks;

use crate::datatype::{Buffer, Packed, bytes_of, room_for};
use crate::opal::*;

/// A buffer's bytes: its own, or a packed copy.
pub(super) struct Staged {
    pub(super) bytes: *mut [u8],
    copy: Option<Box<(Buffer, Packed)>>,
}

impl Staged {
    /// Room for what is to be written to `buffer`. The error is MPI's code.
    #[inline(always)]
    pub(super) fn output(buffer: Buffer) -> Result<Self, c_int> {
        buffer.on_host().map_or_else(|| Self::room(buffer), |bytes| Ok(Self { bytes, copy: None }))
    }

    /// Likewise, and never the buffer's own.
    #[cold]
    pub(super) fn room(buffer: Buffer) -> Result<Self, c_int> {
        let mut room = room_for(buffer.len)?;
        Ok(Self { bytes: bytes_of(&mut room), copy: Some(Box::new((buffer, room))) })
    }

    /// What `buffer` holds.
    #[inline(always)]
    pub(super) fn input(buffer: Buffer) -> Result<Self, c_int> {
        Self::output_with_contents(buffer, true)
    }

    /// Both, if it `is_read` too.
    #[inline(always)]
    pub(super) fn output_with_contents(buffer: Buffer, is_read: bool) -> Result<Self, c_int> {
        let staged = Self::output(buffer)?;
        if is_read && staged.copy.is_some() {
            // SAFETY: the copy is as long as the buffer.
            unsafe { buffer.pack(staged.bytes.cast()) };
        }
        Ok(staged)
    }

    /// As [`input`](Self::input), for one that others take to have `len` bytes. Programs give a larger
    /// count to receive than to send, and Open MPI lets them.
    #[inline(always)]
    pub(super) fn input_of(buffer: Buffer, len: usize) -> Result<Self, c_int> {
        if buffer.len == len { Self::input(buffer) } else { Self::padded(buffer, 1, len) }
    }

    /// Likewise for one of so many equal `blocks`, which others take to have `each` bytes.
    #[cold]
    pub(super) fn padded(buffer: Buffer, blocks: usize, each: usize) -> Result<Self, c_int> {
        let (given, staged) = (buffer.len / blocks, Self::input(buffer)?);
        (given <= each).then_some(()).ok_or(MPI_ERR_TRUNCATE as c_int)?;
        let mut room = room_for(blocks * each)?;
        room.fill(MaybeUninit::new(0));
        let (from, to) = (staged.bytes.cast::<u8>(), room.as_mut_ptr().cast::<u8>());
        for block in 0..blocks {
            // SAFETY: each is a block of its buffer, and the given one is no longer.
            unsafe {
                to.add(block * each).copy_from_nonoverlapping(from.add(block * given), given)
            };
        }
        let bytes = slice_from_raw_parts_mut(to, room.len());
        Ok(Self { bytes, copy: Some(Box::new((buffer, room))) })
    }

    #[inline(always)]
    pub(super) fn part(&self, range: Range<usize>) -> *mut [u8] {
        assert!(range.start <= range.end && range.end <= self.bytes.len());
        slice_from_raw_parts_mut(self.bytes.cast::<u8>().wrapping_add(range.start), range.len())
    }

    /// Ends an output.
    #[inline(always)]
    pub(super) fn deliver(self) {
        let len = self.bytes.len();
        self.deliver_first(len);
    }

    /// Ends an output of which at most `len` bytes were written.
    #[inline(always)]
    pub(super) fn deliver_first(self, len: usize) {
        if let Some(copy) = &self.copy {
            // SAFETY: the copy is as long as the buffer.
            unsafe { copy.0.unpack(self.bytes.cast(), len.min(self.bytes.len())) };
        }
    }
}

/// An output whose blocks lie anywhere: themselves, or room for them all.
pub(super) struct StagedBlocks {
    bytes: *mut [u8],
    ranges: Vec<Range<usize>>,
    room: Option<Packed>,
}

impl StagedBlocks {
    /// The error is MPI's code.
    pub(super) fn new(blocks: &[Buffer]) -> Result<Self, c_int> {
        let Some(runs) = blocks.iter().map(Buffer::on_host).collect::<Option<Vec<_>>>() else {
            let ranges = back_to_back(blocks.iter().map(|block| block.len));
            let mut room = room_for(ranges.last().map_or(0, |last| last.end))?;
            return Ok(Self { bytes: bytes_of(&mut room), ranges, room: Some(room) });
        };
        let filled = runs.iter().filter(|run| !run.is_empty());
        let first = filled.map(|run| run.cast::<u8>()).min().unwrap_or(std::ptr::dangling_mut());
        let range = |run: &*mut [u8]| match run.len() {
            0 => 0..0,
            len => run.addr() - first.addr()..run.addr() - first.addr() + len,
        };
        let ranges = Vec::from_iter(runs.iter().map(range));
        let len = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        Ok(Self { bytes: slice_from_raw_parts_mut(first, len), ranges, room: None })
    }

    pub(super) fn blocks(&self) -> Blocks<'_> {
        Blocks::at(self.bytes, &self.ranges)
    }

    /// `blocks` are those that it was made for.
    pub(super) fn deliver(self, blocks: &[Buffer]) {
        for (block, range) in blocks.iter().zip(&self.ranges).filter(|_| self.room.is_some()) {
            // SAFETY: the range is that block's part of the room.
            unsafe { block.unpack(self.bytes.cast::<u8>().add(range.start), block.len) };
        }
    }
}

/// The ranges of blocks that lie back to back.
pub(super) fn back_to_back(lens: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let mut end = 0;
    let next = |len| {
        end += len;
        end - len..end
    };
    lens.map(next).collect()
}
