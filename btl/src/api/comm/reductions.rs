//! The collectives that combine.

use std::slice;

use zerocopy::IntoBytes;

use super::element::{Element, Plain, hash, zeros};
use super::moves::blocks_of;
use super::op::{Elementwise, Op};
use super::turn::{self, Turn};
use super::{Comm, Request};
use crate::Result;
use crate::raw::{Blocks, Collective, Operator};

/// Which ranks' elements are combined, and for whom.
#[derive(Clone, Copy)]
enum Kind {
    All,
    At(u32),
    Scan { is_inclusive: bool },
}

impl Kind {
    #[inline(always)]
    fn call<'a, T: Plain>(self, elements: &mut [T], operator: &'a dyn Operator) -> Collective<'a> {
        let output = &raw mut *elements.as_mut_bytes();
        let input = output.cast_const();
        match self {
            Self::All => Collective::AllReduce { input, output, operator },
            Self::At(root) => Collective::Reduce { input, output, operator, root },
            Self::Scan { is_inclusive } => {
                Collective::Scan { input, output, operator, is_inclusive }
            }
        }
    }
}

/// Reductions. Slices are combined element by element, and have the same length on every rank.
///
/// A floating-point result has the same bits on every rank, and in every run with the ranks placed alike.
impl Comm {
    /// Combines every rank's `value`, for all.
    #[inline]
    pub fn all_reduce<T: Plain>(&self, value: T, op: impl Op<T>) -> Result<T> {
        let (operator, mut result) = (Elementwise::new(op), value);
        let (input, output) = (&raw const *value.as_bytes(), &raw mut *result.as_mut_bytes());
        let call = Collective::AllReduce { input, output, operator: &operator };
        // SAFETY: both are this call's own, and any bytes are an element.
        unsafe { self.run(&call, Element::of::<T>().fingerprint) }?;
        operator.check().map(|()| result)
    }

    /// Replaces every rank's `elements` with their combination.
    #[inline]
    pub fn all_reduce_in_place<T: Plain>(&self, elements: &mut [T], op: impl Op<T>) -> Result<()> {
        self.combine(Kind::All, elements, op)
    }

    /// Combines every rank's `value`, for `root` alone.
    pub fn reduce<T: Plain>(&self, root: u32, value: T, op: impl Op<T>) -> Result<Option<T>> {
        Ok(Some(self.combine_one(Kind::At(root), value, op)?).filter(|_| self.rank() == root))
    }

    /// Replaces the root's `elements` with the combination of every rank's.
    pub fn reduce_in_place<T: Plain>(
        &self,
        root: u32,
        elements: &mut [T],
        op: impl Op<T>,
    ) -> Result<()> {
        self.combine(Kind::At(root), elements, op)
    }

    /// Combines the values of the ranks up to this one.
    pub fn scan<T: Plain>(&self, value: T, op: impl Op<T>) -> Result<T> {
        self.combine_one(Kind::Scan { is_inclusive: true }, value, op)
    }

    /// [`scan`](Self::scan), for a slice.
    pub fn scan_in_place<T: Plain>(&self, elements: &mut [T], op: impl Op<T>) -> Result<()> {
        self.combine(Kind::Scan { is_inclusive: true }, elements, op)
    }

    /// Combines the values of the ranks before this one. Rank 0 gets nothing.
    pub fn exclusive_scan<T: Plain>(&self, value: T, op: impl Op<T>) -> Result<Option<T>> {
        let result = self.combine_one(Kind::Scan { is_inclusive: false }, value, op)?;
        Ok(Some(result).filter(|_| self.rank() > 0))
    }

    /// [`exclusive_scan`](Self::exclusive_scan), for a slice. Rank 0's stays as it is.
    pub fn exclusive_scan_in_place<T: Plain>(
        &self,
        elements: &mut [T],
        op: impl Op<T>,
    ) -> Result<()> {
        self.combine(Kind::Scan { is_inclusive: false }, elements, op)
    }

    /// Each rank has a part for every rank. This combines those that are for this one.
    pub fn reduce_scatter<T: Plain>(
        &self,
        parts: &[impl AsRef<[T]>],
        op: impl Op<T>,
    ) -> Result<Vec<T>> {
        let parts = Vec::from_iter(parts.iter().map(AsRef::as_ref));
        self.take_turn(async |turn| reduce_scatter(turn, &parts, op).await)
    }

    /// Starts an [`all_reduce_in_place`](Self::all_reduce_in_place).
    pub fn start_all_reduce<T: Plain>(
        &self,
        elements: Vec<T>,
        op: impl Op<T> + 'static,
    ) -> Request<Vec<T>> {
        self.start_combining(Kind::All, elements, op)
    }

    /// Starts a [`reduce_in_place`](Self::reduce_in_place).
    pub fn start_reduce<T: Plain>(
        &self,
        root: u32,
        elements: Vec<T>,
        op: impl Op<T> + 'static,
    ) -> Request<Vec<T>> {
        self.start_combining(Kind::At(root), elements, op)
    }

    /// Starts a [`scan_in_place`](Self::scan_in_place).
    pub fn start_scan<T: Plain>(
        &self,
        elements: Vec<T>,
        op: impl Op<T> + 'static,
    ) -> Request<Vec<T>> {
        self.start_combining(Kind::Scan { is_inclusive: true }, elements, op)
    }

    /// Starts an [`exclusive_scan_in_place`](Self::exclusive_scan_in_place).
    pub fn start_exclusive_scan<T: Plain>(
        &self,
        elements: Vec<T>,
        op: impl Op<T> + 'static,
    ) -> Request<Vec<T>> {
        self.start_combining(Kind::Scan { is_inclusive: false }, elements, op)
    }

    /// Starts a [`reduce_scatter`](Self::reduce_scatter).
    pub fn start_reduce_scatter<T: Plain>(
        &self,
        parts: Vec<Vec<T>>,
        op: impl Op<T> + 'static,
    ) -> Request<Vec<T>> {
        turn::start(&self.context, async move |turn| reduce_scatter(turn, &parts, op).await)
    }

    fn combine_one<T: Plain>(&self, kind: Kind, mut value: T, op: impl Op<T>) -> Result<T> {
        self.combine(kind, slice::from_mut(&mut value), op).map(|()| value)
    }

    #[inline(always)]
    fn combine<T: Plain>(&self, kind: Kind, elements: &mut [T], op: impl Op<T>) -> Result<()> {
        let operator = Elementwise::new(op);
        // SAFETY: they are borrowed for the call, and any bytes are elements.
        unsafe { self.run(&kind.call(elements, &operator), Element::of::<T>().fingerprint) }?;
        operator.check()
    }

    fn start_combining<T: Plain>(
        &self,
        kind: Kind,
        mut elements: Vec<T>,
        op: impl Op<T> + 'static,
    ) -> Request<Vec<T>> {
        turn::start(&self.context, async move |turn| {
            let operator = Elementwise::new(op);
            let call = kind.call(&mut elements, &operator);
            // SAFETY: the vector outlasts the await, and any bytes are elements.
            unsafe { turn.run(&call, Element::of::<T>().fingerprint) }.await?;
            operator.check().map(|()| elements)
        })
    }
}

async fn reduce_scatter<T: Plain>(
    turn: &mut Turn<'_>,
    parts: &[impl AsRef<[T]>],
    op: impl Op<T>,
) -> Result<Vec<T>> {
    let ((blocks, lens), operator) = (blocks_of(parts), Elementwise::new(op));
    let mut own = zeros::<T>(lens.get(turn.rank() as usize).map_or(0, |&len| len))?;
    let (input, output) = (Blocks::apart(&blocks), &raw mut *own.as_mut_bytes());
    let call = Collective::ReduceScatter { input, output, operator: &operator };
    // SAFETY: the parts and the vector outlast the await, and any bytes are elements.
    unsafe { turn.run(&call, Element::of::<T>().fingerprint ^ hash(lens)) }.await?;
    operator.check().map(|()| own)
}
