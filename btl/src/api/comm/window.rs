//! Arrays that other ranks read and write with no call from their owner.

use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;

use zerocopy::IntoBytes;

use super::context::Context;
use super::element::{Element, Plain, hash, zeros};
use super::{Comm, moves, turn};
use crate::api::device::Access;
use crate::api::region::Claim;
use crate::memory::Memory;
use crate::{AtomicOp, Error, Region, Result, Span};

/// An array on each rank of a communicator, which all of them can read and write at any time.
///
/// A call has taken effect when it returns, so a [`barrier`](Comm::barrier) orders one rank's writes
/// before another's reads. A read that races with a write gives unspecified elements, unless both are
/// atomic. A rank that drops its window keeps its array until all have dropped theirs.
///
/// ```
/// # bytelane::run(|world| {
/// let counter = world.window::<u64>(1)?;
/// let ticket = counter.fetch_add(0, 0, 1)?;
/// assert!(ticket < world.size().into());
/// # Ok::<(), bytelane::Error>(()) }).unwrap();
/// ```
pub struct Window<T> {
    /// Its own, since ranks drop windows in any order.
    context: Rc<Context>,
    /// In its thread's table of windows, which keeps its memory.
    key: usize,
    spans: Vec<Span>,
    element: PhantomData<T>,
}

impl Comm {
    /// Allocates `len` zeros on this rank. It is a collective, and the ranks' lengths may differ.
    pub fn window<T: Plain>(&self, len: usize) -> Result<Window<T>> {
        let (context, mut element) = (self.duplicate()?.context, Element::of::<T>());
        // It must not pair with a program's all-gather.
        element.fingerprint ^= hash("window");
        let roster = context.progress.device().roster.clone();
        let region = Region::new(&roster, len.saturating_mul(element.size));
        let own = [Claim::of_allocation(&region, roster.rank())];
        let claims = self.take_turn(async |turn| moves::all_gather(turn, (&own, element)).await)?;
        let region = region?;
        let spans = claims.iter().map(|claim| claim.to_part(&roster)).collect::<Result<_>>()?;
        let kept = context.clone();
        let key =
            context.progress.windows.borrow_mut().insert(Box::new(move || free(&kept, region)));
        Ok(Window { context, key, spans, element: PhantomData })
    }
}

/// Drops `region` in the background, once every rank has called this.
fn free(context: &Rc<Context>, region: Region) {
    drop(turn::start(context, async move |turn| {
        // If it fails, the others have stopped using the window too.
        _ = moves::barrier(turn).await;
        drop(region);
        Ok(())
    }));
}

impl<T: Plain> Window<T> {
    /// How many elements `rank` has.
    pub fn len_of(&self, rank: u32) -> Result<usize> {
        self.context.members.rank_in_job(rank)?;
        Ok(self.spans[rank as usize].len() / size_of::<T>())
    }

    /// Overwrites `rank`'s elements from `index` on.
    pub fn put(&self, rank: u32, index: usize, elements: &[T]) -> Result<()> {
        let access = Access::Put(Memory::on_host(elements.as_bytes()));
        // SAFETY: they are borrowed for the call.
        unsafe { self.access(access, (rank, index), elements.len()) }.map(drop)
    }

    /// Fills `to` with `rank`'s elements from `index` on.
    pub fn get(&self, rank: u32, index: usize, to: &mut [T]) -> Result<()> {
        let (len, memory) = (to.len(), Memory::on_host(&raw mut *to.as_mut_bytes()));
        // SAFETY: it is borrowed for the call, and any bytes are elements.
        unsafe { self.access(Access::Get(memory), (rank, index), len) }.map(drop)
    }

    /// A copy of this rank's elements.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let rank = self.context.members.rank;
        let mut elements = zeros(self.len_of(rank)?)?;
        self.get(rank, 0, &mut elements).map(|()| elements)
    }

    /// # Safety
    /// The local memory must be valid, and otherwise unused, for the call.
    unsafe fn access(
        &self,
        access: Access,
        (rank, index): (u32, usize),
        count: usize,
    ) -> Result<u64> {
        let (len, progress) = (self.len_of(rank)?, &self.context.progress);
        let Some(end) = index.checked_add(count).filter(|&end| end <= len) else {
            return Err(Error::Invalid(format!(
                "{count} elements from index {index} lie beyond the {len} that rank {rank} has in the \
                 window; stay within `len_of`"
            )));
        };
        let span = self.spans[rank as usize].slice(index * size_of::<T>()..end * size_of::<T>())?;
        // A program may wait for a word to change, and that for one of its requests.
        if !progress.is_quiet() {
            progress.advance_and(|_, _| ());
        }
        // SAFETY: the caller's promise.
        let result = unsafe { access.run(&mut progress.device(), span) };
        progress.wake_futures();
        result
    }
}

/// An integer that a [`Window`]'s atomics work on: `u32`, `i32`, `u64` or `i64`.
pub trait Word: Plain + sealed::Bits {}

mod sealed {
    pub trait Bits {
        fn to_bits(self) -> u64;
        fn from_bits(bits: u64) -> Self;
    }
}

macro_rules! words {
    ($($word:ty as $unsigned:ty),*) => {$(
        impl Word for $word {}

        impl sealed::Bits for $word {
            fn to_bits(self) -> u64 {
                self as $unsigned as u64
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

words!(u32 as u32, i32 as u32, u64 as u64, i64 as u64);

/// Each changes `rank`'s element at `index`, and gives what it held before.
impl<T: Word> Window<T> {
    /// Adds, wrapping round. Adding 0 reads the element atomically.
    pub fn fetch_add(&self, rank: u32, index: usize, operand: T) -> Result<T> {
        self.atomic((rank, index), AtomicOp::Add(operand.to_bits()))
    }

    /// `&`.
    pub fn fetch_and(&self, rank: u32, index: usize, operand: T) -> Result<T> {
        self.atomic((rank, index), AtomicOp::And(operand.to_bits()))
    }

    /// `|`.
    pub fn fetch_or(&self, rank: u32, index: usize, operand: T) -> Result<T> {
        self.atomic((rank, index), AtomicOp::Or(operand.to_bits()))
    }

    /// `^`.
    pub fn fetch_xor(&self, rank: u32, index: usize, operand: T) -> Result<T> {
        self.atomic((rank, index), AtomicOp::Xor(operand.to_bits()))
    }

    /// Stores `new`.
    pub fn swap(&self, rank: u32, index: usize, new: T) -> Result<T> {
        self.atomic((rank, index), AtomicOp::Swap(new.to_bits()))
    }

    /// Stores `new` if the element equals `expected`.
    pub fn compare_swap(&self, rank: u32, index: usize, expected: T, new: T) -> Result<T> {
        let (expected, new) = (expected.to_bits(), new.to_bits());
        self.atomic((rank, index), AtomicOp::CompareSwap { expected, new })
    }

    fn atomic(&self, place: (u32, usize), op: AtomicOp) -> Result<T> {
        // SAFETY: no local memory is involved.
        unsafe { self.access(Access::Atomic(op), place, 1) }.map(T::from_bits)
    }
}

impl<T> Drop for Window<T> {
    fn drop(&mut self) {
        let free = self.context.progress.windows.borrow_mut().try_remove(self.key);
        free.into_iter().for_each(|free| free());
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("ranks", &self.spans.len()).finish()
    }
}
