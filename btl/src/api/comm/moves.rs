//! The collectives that only copy. Those that infer lengths first run the same collective on them.

use std::slice;

use zerocopy::IntoBytes;

use super::element::{Element, Plain, hash, zeros};
use super::turn::{self, Turn};
use super::{Comm, Parts, Request};
use crate::Result;
use crate::raw::{Blocks, Collective};

/// Collectives in which ranks give as many elements as they like.
impl Comm {
    /// Waits until every rank has called this.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        // SAFETY: it has no memory.
        unsafe { self.run(&Collective::Barrier, 0) }
    }

    /// Gives every rank the root's `elements`. The others' are ignored.
    pub fn broadcast<T: Plain>(&self, root: u32, elements: Vec<T>) -> Result<Vec<T>> {
        self.take_turn(async |turn| broadcast(turn, root, (elements, Element::of::<T>())).await)
    }

    /// Gives every rank's `elements` to the root.
    pub fn gather<T: Plain>(&self, root: u32, elements: &[T]) -> Result<Option<Parts<T>>> {
        self.take_turn(async |turn| gather(turn, root, elements).await)
    }

    /// Gives each rank its part of the root's `parts`. The others' are ignored.
    pub fn scatter<T: Plain>(&self, root: u32, parts: &[impl AsRef<[T]>]) -> Result<Vec<T>> {
        let parts = Vec::from_iter(parts.iter().map(AsRef::as_ref));
        self.take_turn(async |turn| scatter(turn, root, &parts).await)
    }

    /// Gives every rank's `elements` to all.
    pub fn all_gather<T: Plain>(&self, elements: &[T]) -> Result<Parts<T>> {
        self.take_turn(async |turn| all_gather(turn, (elements, Element::of::<T>())).await)
    }

    /// Each rank has a part for every rank. This gives those that are for this one.
    pub fn all_to_all<T: Plain>(&self, parts: &[impl AsRef<[T]>]) -> Result<Parts<T>> {
        let parts = Vec::from_iter(parts.iter().map(AsRef::as_ref));
        self.take_turn(async |turn| all_to_all(turn, &parts).await)
    }

    /// Starts a [`barrier`](Self::barrier).
    pub fn start_barrier(&self) -> Request<()> {
        turn::start(&self.context, async |turn| barrier(turn).await)
    }

    /// Starts a [`broadcast`](Self::broadcast).
    pub fn start_broadcast<T: Plain>(&self, root: u32, elements: Vec<T>) -> Request<Vec<T>> {
        let elements = (elements, Element::of::<T>());
        turn::start(&self.context, async move |turn| broadcast(turn, root, elements).await)
    }

    /// Starts a [`gather`](Self::gather).
    pub fn start_gather<T: Plain>(&self, root: u32, elements: Vec<T>) -> Request<Option<Parts<T>>> {
        turn::start(&self.context, async move |turn| gather(turn, root, &elements).await)
    }

    /// Starts a [`scatter`](Self::scatter).
    pub fn start_scatter<T: Plain>(&self, root: u32, parts: Vec<Vec<T>>) -> Request<Vec<T>> {
        turn::start(&self.context, async move |turn| scatter(turn, root, &parts).await)
    }

    /// Starts an [`all_gather`](Self::all_gather).
    pub fn start_all_gather<T: Plain>(&self, elements: Vec<T>) -> Request<Parts<T>> {
        let element = Element::of::<T>();
        turn::start(&self.context, async move |turn| all_gather(turn, (&elements, element)).await)
    }

    /// Starts an [`all_to_all`](Self::all_to_all).
    pub fn start_all_to_all<T: Plain>(&self, parts: Vec<Vec<T>>) -> Request<Parts<T>> {
        turn::start(&self.context, async move |turn| all_to_all(turn, &parts).await)
    }
}

/// Collectives in which every rank's part has the same length. They take one step fewer, and allocate
/// nothing for the result. `all` has such a part for each rank.
impl Comm {
    /// Copies the root's `elements` over the others'.
    #[inline]
    pub fn broadcast_into<T: Plain>(&self, root: u32, elements: &mut [T]) -> Result<()> {
        let call = Collective::Broadcast { buffer: output(elements), root };
        // SAFETY: they are borrowed for the call, and any bytes are elements.
        unsafe { self.run(&call, with_len(Element::of::<T>(), elements.len())) }
    }

    /// Copies each rank's `own` to its part of the root's `all`. The others' is ignored.
    #[inline]
    pub fn gather_into<T: Plain>(&self, root: u32, own: &[T], all: &mut [T]) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.run(&equal::gather(root, own, all), with_len(Element::of::<T>(), own.len())) }
    }

    /// Copies each rank's part of the root's `all` to its `own`. The others' `all` is ignored.
    #[inline]
    pub fn scatter_into<T: Plain>(&self, root: u32, all: &[T], own: &mut [T]) -> Result<()> {
        let fingerprint = with_len(Element::of::<T>(), own.len());
        // SAFETY: as above.
        unsafe { self.run(&equal::scatter(root, all, own), fingerprint) }
    }

    /// Copies each rank's `own` to its part of every rank's `all`.
    #[inline]
    pub fn all_gather_into<T: Plain>(&self, own: &[T], all: &mut [T]) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.run(&equal::all_gather(own, all), Element::of::<T>().fingerprint) }
    }

    /// Copies each part of `all` to its rank, where it becomes this rank's part of `to`.
    #[inline]
    pub fn all_to_all_into<T: Plain>(&self, all: &[T], to: &mut [T]) -> Result<()> {
        let call = equal::all_to_all(self.size() as usize, all, to);
        // SAFETY: as above.
        unsafe { self.run(&call, Element::of::<T>().fingerprint) }
    }
}

#[inline(always)]
fn output<T: Plain>(elements: &mut [T]) -> *mut [u8] {
    elements.as_mut_bytes()
}

/// For the calls whose lengths the engine does not compare before it chooses an algorithm.
#[inline(always)]
fn with_len(element: Element, len: usize) -> u32 {
    element.fingerprint ^ hash(len)
}

/// For the step that passes lengths, which must not pair with a program's call on as many `usize`s.
fn of_lens(element: Element) -> u32 {
    !element.fingerprint
}

/// Each part's bytes, and how many elements it has.
pub(super) fn blocks_of<T: Plain>(parts: &[impl AsRef<[T]>]) -> (Vec<*const [u8]>, Vec<usize>) {
    parts.iter().map(|part| (&raw const *part.as_ref().as_bytes(), part.as_ref().len())).unzip()
}

mod equal {
    use super::*;

    #[inline(always)]
    pub(super) fn gather<'a, T: Plain>(root: u32, own: &[T], all: &mut [T]) -> Collective<'a> {
        let output = Blocks::equal(output(all), size_of_val(own));
        Collective::Gather { input: own.as_bytes(), output, root }
    }

    #[inline(always)]
    pub(super) fn scatter<'a, T: Plain>(root: u32, all: &[T], own: &mut [T]) -> Collective<'a> {
        let input = Blocks::equal(all.as_bytes(), size_of_val(own));
        Collective::Scatter { input, output: output(own), root }
    }

    #[inline(always)]
    pub(super) fn all_gather<'a, T: Plain>(own: &[T], all: &mut [T]) -> Collective<'a> {
        let output = Blocks::equal(output(all), size_of_val(own));
        Collective::AllGather { input: own.as_bytes(), output }
    }

    #[inline(always)]
    pub(super) fn all_to_all<'a, T: Plain>(
        ranks: usize,
        all: &[T],
        to: &mut [T],
    ) -> Collective<'a> {
        let each = all.len() / ranks * size_of::<T>();
        let (input, output) =
            (Blocks::equal(all.as_bytes(), each), Blocks::equal(output(to), each));
        Collective::AllToAll { input, output }
    }
}

pub(super) async fn barrier(turn: &mut Turn<'_>) -> Result<()> {
    // SAFETY: it has no memory.
    unsafe { turn.run(&Collective::Barrier, 0) }.await
}

pub(super) async fn broadcast<T: Plain>(
    turn: &mut Turn<'_>,
    root: u32,
    (mut elements, element): (Vec<T>, Element),
) -> Result<Vec<T>> {
    let mut len = elements.len();
    // SAFETY: each buffer outlasts its await, and any bytes are elements.
    unsafe {
        let buffer = output(slice::from_mut(&mut len));
        turn.run(&Collective::Broadcast { buffer, root }, of_lens(element)).await?;
        if len != elements.len() {
            elements = zeros(len)?;
        }
        let buffer = output(&mut elements);
        turn.run(&Collective::Broadcast { buffer, root }, element.fingerprint).await?;
    }
    Ok(elements)
}

async fn gather<T: Plain>(turn: &mut Turn<'_>, root: u32, own: &[T]) -> Result<Option<Parts<T>>> {
    let (element, is_root) = (Element::of::<T>(), turn.rank() == root);
    let (len, mut lens) = ([own.len()], vec![0; if is_root { turn.size() } else { 0 }]);
    // SAFETY: as in `broadcast`.
    unsafe {
        turn.run(&equal::gather(root, &len, &mut lens), of_lens(element)).await?;
        let mut all = Parts::of_lens(&lens)?;
        let call = Collective::Gather { input: own.as_bytes(), output: all.blocks(), root };
        turn.run(&call, element.fingerprint).await?;
        Ok(is_root.then_some(all))
    }
}

async fn scatter<T: Plain>(
    turn: &mut Turn<'_>,
    root: u32,
    parts: &[impl AsRef<[T]>],
) -> Result<Vec<T>> {
    let (element, (blocks, lens), mut len) = (Element::of::<T>(), blocks_of(parts), [0]);
    // SAFETY: as in `broadcast`.
    unsafe {
        // As in `all_to_all`.
        if turn.rank() != root || lens.len() == turn.size() {
            turn.run(&equal::scatter(root, &lens, &mut len), of_lens(element)).await?;
        }
        let mut own = zeros(len[0])?;
        let call =
            Collective::Scatter { input: Blocks::apart(&blocks), output: output(&mut own), root };
        turn.run(&call, element.fingerprint).await?;
        Ok(own)
    }
}

pub(super) async fn all_gather<T: Plain>(
    turn: &mut Turn<'_>,
    (own, element): (&[T], Element),
) -> Result<Parts<T>> {
    let (len, mut lens) = ([own.len()], vec![0; turn.size()]);
    // SAFETY: as in `broadcast`.
    unsafe {
        turn.run(&equal::all_gather(&len, &mut lens), of_lens(element)).await?;
        let mut all = Parts::of_lens(&lens)?;
        let call = Collective::AllGather { input: own.as_bytes(), output: all.blocks() };
        turn.run(&call, element.fingerprint).await?;
        Ok(all)
    }
}

async fn all_to_all<T: Plain>(turn: &mut Turn<'_>, parts: &[impl AsRef<[T]>]) -> Result<Parts<T>> {
    let (element, (blocks, lens), size) = (Element::of::<T>(), blocks_of(parts), turn.size());
    let mut theirs = vec![0; size];
    // SAFETY: as in `broadcast`.
    unsafe {
        // Otherwise the second call is refused, in the program's own terms.
        if lens.len() == size {
            turn.run(&equal::all_to_all(size, &lens, &mut theirs), of_lens(element)).await?;
        }
        let mut all = Parts::of_lens(&theirs)?;
        let call = Collective::AllToAll { input: Blocks::apart(&blocks), output: all.blocks() };
        turn.run(&call, element.fingerprint).await?;
        Ok(all)
    }
}
