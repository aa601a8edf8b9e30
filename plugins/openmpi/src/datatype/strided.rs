//! Datatypes that are equal blocks at equal distances, such as a matrix's column or a grid's face.
//! Open MPI calls a function for each block, which for short ones takes longer than the copy.

use std::ptr;

use crate::opal::*;

/// Blocks of `block` bytes, `stride` apart, from `offset`.
pub(super) struct Strided {
    offset: isize,
    blocks: usize,
    block: usize,
    stride: isize,
}

impl Strided {
    /// # Safety
    /// The datatype must be committed.
    pub(super) unsafe fn of(datatype: &opal_datatype_t, count: usize) -> Option<Self> {
        let description = Some(&datatype.opt_desc).filter(|it| it.used == 1)?;
        // SAFETY: a description with one entry has no loop, so that is an element of a basic type.
        let element = unsafe { (*description.desc).elem };
        let blocks = Some(element.count as usize).filter(|&blocks| blocks > 0)?;
        let (offset, block) = (element.disp, datatype.size / blocks);
        match (count, blocks) {
            (1, _) => Some(Self { offset, blocks, block, stride: element.extent }),
            (_, 1) => {
                Some(Self { offset, blocks: count, block, stride: datatype.ub - datatype.lb })
            }
            _ => None,
        }
    }

    /// # Safety
    /// `base` must be the buffer's, and `to` have room for all of its blocks.
    pub(super) unsafe fn gather(&self, base: *const u8, to: *mut u8) {
        let from = base.wrapping_offset(self.offset);
        // SAFETY: the caller's promise.
        unsafe { self.copy((from, self.stride), (to, self.block as isize)) }
    }

    /// # Safety
    /// Likewise.
    pub(super) unsafe fn scatter(&self, from: *const u8, base: *mut u8) {
        let to = base.wrapping_offset(self.offset);
        // SAFETY: the caller's promise.
        unsafe { self.copy((from, self.block as isize), (to, self.stride)) }
    }

    /// Each end is its first block and its stride.
    unsafe fn copy(&self, from: (*const u8, isize), to: (*mut u8, isize)) {
        #[inline(always)]
        unsafe fn each(blocks: usize, len: usize, from: (*const u8, isize), to: (*mut u8, isize)) {
            for block in 0..blocks as isize {
                let (from, to) =
                    (from.0.wrapping_offset(block * from.1), to.0.wrapping_offset(block * to.1));
                // SAFETY: each is a block of its end, and the packed end lies apart from the other.
                unsafe { ptr::copy_nonoverlapping(from, to, len) };
            }
        }
        // SAFETY: the caller's promise. A length that is known here becomes a single move.
        unsafe {
            match self.block {
                4 => each(self.blocks, 4, from, to),
                8 => each(self.blocks, 8, from, to),
                16 => each(self.blocks, 16, from, to),
                len => each(self.blocks, len, from, to),
            }
        }
    }
}
