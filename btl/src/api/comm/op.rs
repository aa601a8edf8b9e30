//! The operations of reductions.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::{ops, slice};

use zerocopy::Unalign;

use super::element::Plain;
use crate::raw::Operator;
use crate::{Error, Result};

/// Combines two elements. It must be associative, as nearly as floating point allows.
///
/// Any `Fn(T, T) -> T` is one, and gets its operands in the order of their ranks. A closure's
/// parameters need their types: `|a: u64, b: u64| a | b`.
pub trait Op<T> {
    /// Whether the operands may change places, which is faster when ranks are dealt round the hosts.
    const IS_COMMUTATIVE: bool = false;

    /// Unless it is commutative, `left` comes from lower ranks.
    fn apply(&self, left: T, right: T) -> T;
}

impl<T, F: Fn(T, T) -> T> Op<T> for F {
    #[inline(always)]
    fn apply(&self, left: T, right: T) -> T {
        self(left, right)
    }
}

macro_rules! ops {
    ($($(#[$doc:meta])* $name:ident($bound:path, $commutes:literal) = $apply:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<T: $bound> Op<T> for $name {
            const IS_COMMUTATIVE: bool = $commutes;

            #[inline(always)]
            fn apply(&self, left: T, right: T) -> T {
                $apply(left, right)
            }
        }
    )*};
}

ops! {
    /// `+`, which treats overflow as it does elsewhere in the program.
    Sum(ops::Add<Output = T>, true) = T::add;
    /// `*`, in the order of the ranks, since matrices need that.
    Product(ops::Mul<Output = T>, false) = T::mul;
    /// The least. If any is NaN, so is the result.
    Min(PartialOrd, true) = |left, right| if right < left || is_nan(&right) { right } else { left };
    /// The greatest. If any is NaN, so is the result.
    Max(PartialOrd, true) = |left, right| if right > left || is_nan(&right) { right } else { left };
    /// `&`.
    And(ops::BitAnd<Output = T>, true) = T::bitand;
    /// `|`.
    Or(ops::BitOr<Output = T>, true) = T::bitor;
    /// `^`.
    Xor(ops::BitXor<Output = T>, true) = T::bitxor;
}

#[inline(always)]
fn is_nan<T: PartialOrd>(value: &T) -> bool {
    value.partial_cmp(value).is_none()
}

/// An [`Op`] as the engine uses it. A panic must not unwind past a collective's transfers.
pub(super) struct Elementwise<T, O> {
    op: O,
    has_panicked: Cell<bool>,
    element: PhantomData<T>,
}

impl<T: Plain, O: Op<T>> Elementwise<T, O> {
    #[inline(always)]
    pub(super) fn new(op: O) -> Self {
        Self { op, has_panicked: false.into(), element: PhantomData }
    }
}

impl<T: Plain, O: Op<T>> Operator for Elementwise<T, O> {
    fn element_len(&self) -> usize {
        size_of::<T>()
    }

    fn is_commutative(&self) -> bool {
        O::IS_COMMUTATIVE
    }

    #[inline]
    unsafe fn combine(&self, left: *const u8, right: *const u8, result: *mut u8, len: usize) {
        let count = len / size_of::<T>();
        // SAFETY: the caller's promise, by which only `right` may be the result. Any bytes are elements.
        let (left, right, result) = unsafe {
            let operand =
                |start: *const u8| slice::from_raw_parts(start.cast::<Unalign<T>>(), count);
            let right = (right != result).then(|| operand(right));
            (operand(left), right, slice::from_raw_parts_mut(result.cast::<Unalign<T>>(), count))
        };
        let apply = |left: &Unalign<T>, right: T| Unalign::new(self.op.apply(left.get(), right));
        let pairs = result.iter_mut().zip(left);
        let all = AssertUnwindSafe(|| match right {
            Some(right) => pairs.zip(right).for_each(|((to, a), b)| *to = apply(a, b.get())),
            None => pairs.for_each(|(to, a)| *to = apply(a, to.get())),
        });
        if self.has_panicked.get() || panic::catch_unwind(all).is_err() {
            self.has_panicked.set(true);
            // It may not have been initialised.
            result.copy_from_slice(left);
        }
    }

    #[inline(always)]
    fn check(&self) -> Result<()> {
        match self.has_panicked.get() {
            true => {
                Err(Error::Invalid("a reduction's operation has panicked; see its message".into()))
            }
            false => Ok(()),
        }
    }
}
