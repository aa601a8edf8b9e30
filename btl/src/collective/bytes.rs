//! The memory that a collective works on.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{dangling_mut, slice_from_raw_parts_mut};

use super::call::Operator;
use crate::{Error, Result, sys};

/// Memory that is valid while it is in use: a call's argument, a [`Scratch`] buffer during the call,
/// or a slot's during its round. Nothing else may be made into one, which lets the algorithms be safe
/// code. They write only to outputs and to their own memory.
#[derive(Clone, Copy)]
pub(crate) struct Bytes(*mut [u8]);

impl From<*mut [u8]> for Bytes {
    #[inline(always)]
    fn from(bytes: *mut [u8]) -> Self {
        Self(bytes)
    }
}

impl From<*const [u8]> for Bytes {
    #[inline(always)]
    fn from(bytes: *const [u8]) -> Self {
        Self(bytes.cast_mut())
    }
}

impl Bytes {
    pub(super) const EMPTY: Self = Self(slice_from_raw_parts_mut(dangling_mut(), 0));

    #[inline(always)]
    pub(crate) fn raw(self) -> *mut [u8] {
        self.0
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn start(self) -> *mut u8 {
        self.0.cast()
    }

    /// Whether both start at one place, as in a call that works in place.
    #[inline(always)]
    pub(super) fn is(self, other: Self) -> bool {
        self.start() == other.start()
    }

    #[inline(always)]
    pub(super) fn part(self, Range { start, end }: Range<usize>) -> Self {
        assert!(start <= end && end <= self.len());
        Self(slice_from_raw_parts_mut(self.start().wrapping_add(start), end - start))
    }

    /// The piece with this index, if it is cut every `step` bytes. Those past its end are empty.
    #[inline(always)]
    pub(super) fn piece(self, index: usize, step: usize) -> Self {
        let start = (index * step).min(self.len());
        self.part(start..(start + step).min(self.len()))
    }

    #[inline(always)]
    pub(super) fn copy_from(self, from: Self) {
        assert!(self.len() == from.len());
        if !self.is(from) {
            // SAFETY: both are valid, and equally long.
            unsafe { sys::copy(from.start(), self.start(), self.len()) };
        }
    }

    /// Likewise, past the caches. The two lie apart.
    pub(super) fn stream_from(self, from: Self) {
        assert!(self.len() == from.len());
        // SAFETY: both are valid, and equally long.
        unsafe { sys::stream(from.start(), self.start(), self.len()) };
    }

    /// Becomes `left` combined with `right`, which it may be.
    #[inline(always)]
    pub(super) fn combine(self, left: Self, right: Self, operator: &dyn Operator) {
        assert!(self.len() == left.len() && self.len() == right.len());
        if self.len() > 0 {
            debug_assert!(!self.is(left));
            // SAFETY: all are valid and equally long, and the algorithms cut only between elements.
            unsafe { operator.combine(left.start(), right.start(), self.start(), self.len()) };
        }
    }

    /// Fills it from a value of the library's own.
    pub(super) fn write(self, from: &[u8]) {
        self.copy_from(std::ptr::from_ref(from).into());
    }

    pub(super) fn to_vec(self) -> Vec<u8> {
        let mut copy = vec![0; self.len()];
        Self(&raw mut copy[..]).copy_from(self);
        copy
    }
}

#[repr(align(64))]
struct Line {
    _bytes: [MaybeUninit<u8>; 64],
}

/// The temporary buffers of one call. They outlast its transfers, even if it fails.
#[derive(Default)]
pub(super) struct Scratch {
    buffers: Vec<Vec<Line>>,
    spares: [Option<(usize, usize)>; 3],
}

/// Buffers that are used again in each round.
#[derive(Clone, Copy)]
pub(super) enum Spare {
    Left,
    Right,
    Own,
}

impl Scratch {
    pub(super) fn allocate(&mut self, len: usize) -> Result<Bytes> {
        let mut lines = Vec::<Line>::new();
        lines.try_reserve_exact(len.div_ceil(size_of::<Line>())).map_err(|_| {
            let remedy = "raise the job's memory limit or `ulimit -v`";
            Error::System(format!("cannot allocate {len} bytes for a collective; {remedy}"))
        })?;
        self.buffers.push(lines);
        Ok(self.bytes(self.buffers.len() - 1, len))
    }

    pub(super) fn spare(&mut self, spare: Spare, len: usize) -> Result<Bytes> {
        match self.spares[spare as usize] {
            Some((index, room)) if len <= room => Ok(self.bytes(index, len)),
            _ => self.allocate(len).inspect(|_| {
                self.spares[spare as usize] = Some((self.buffers.len() - 1, len));
            }),
        }
    }

    fn bytes(&mut self, index: usize, len: usize) -> Bytes {
        Bytes(slice_from_raw_parts_mut(self.buffers[index].as_mut_ptr().cast(), len))
    }
}
