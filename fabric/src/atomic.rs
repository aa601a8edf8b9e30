//! Probes and posts atomics.

use std::pin::Pin;

use crate::object::call;
use crate::post::posted;
use crate::{Buffer, Context, Endpoint, Error, Posted, Remote, Result, sys};

/// A change to one unsigned word, which also fetches its old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AtomicOp {
    /// Wrapping addition.
    Add,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// Stores the operand.
    Swap,
    /// Stores the operand if the word has the expected value.
    CompareSwap,
}

impl AtomicOp {
    fn raw(self) -> sys::fi_op {
        match self {
            Self::Add => sys::FI_SUM,
            Self::And => sys::FI_BAND,
            Self::Or => sys::FI_BOR,
            Self::Xor => sys::FI_BXOR,
            Self::Swap => sys::FI_ATOMIC_WRITE,
            Self::CompareSwap => sys::FI_CSWAP,
        }
    }
}

/// The size of an atomic's word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Width {
    /// Four bytes.
    U32,
    /// Eight bytes.
    U64,
}

impl Width {
    fn bytes(self) -> usize {
        match self {
            Self::U32 => 4,
            Self::U64 => 8,
        }
    }

    fn raw(self) -> sys::fi_datatype {
        match self {
            Self::U32 => sys::FI_UINT32,
            Self::U64 => sys::FI_UINT64,
        }
    }
}

impl Endpoint {
    /// Whether the provider really has this atomic: 1.17's `net` claims atomics and has none.
    pub fn supports(&self, op: AtomicOp, width: Width) -> bool {
        if !self.limits().claims_atomics {
            return false;
        }
        let (raw, mut count) = (self.object.raw(), 0);
        // SAFETY: the endpoint is open, and the probe writes only the count.
        let status = unsafe {
            if op == AtomicOp::CompareSwap {
                call!((*raw).atomic, compwritevalid(raw, width.raw(), op.raw(), &mut count))
            } else {
                call!((*raw).atomic, readwritevalid(raw, width.raw(), op.raw(), &mut count))
            }
        };
        status == 0 && count > 0
    }

    /// Applies `op` to a word of a peer's region. It need not be atomic against the peer's CPU.
    ///
    /// `words` is three aligned words of that width: the operand, the value that
    /// [`AtomicOp::CompareSwap`] expects, and room for the old value.
    ///
    /// # Safety
    /// As for [`write`](Self::write). The target must be aligned, and [`supports`](Self::supports)
    /// must hold.
    pub unsafe fn atomic(
        &self,
        target: Remote,
        op: AtomicOp,
        width: Width,
        words: Buffer,
        context: Pin<&Context>,
    ) -> Result<Posted> {
        let size = width.bytes();
        if words.len != 3 * size || !words.start.addr().is_multiple_of(size) {
            return Err(Error::Invalid("an atomic takes three aligned words of its width"));
        }
        let (raw, desc, context) = (self.object.raw(), self.admit(words)?, context.raw());
        let [operand, expected, old] = [0, 1, 2].map(|i| words.start.wrapping_byte_add(i * size));
        let Remote { peer, key, address } = target;
        let (peer, kind, code) = (peer.0, width.raw(), op.raw());
        if op == AtomicOp::CompareSwap {
            // SAFETY: the caller upholds the rules of posting, and the words lie in the buffer.
            posted("fi_compare_atomic", unsafe {
                call!(
                    (*raw).atomic,
                    compwrite(
                        raw, operand, 1, desc, expected, desc, old, desc, peer, address, key, kind,
                        code, context
                    )
                )
            })
        } else {
            // SAFETY: as above.
            posted("fi_fetch_atomic", unsafe {
                call!(
                    (*raw).atomic,
                    readwrite(
                        raw, operand, 1, desc, old, desc, peer, address, key, kind, code, context
                    )
                )
            })
        }
    }
}
