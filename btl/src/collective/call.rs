//! The arguments of a collective.

use std::fmt;
use std::ops::Range;

use super::bytes::Bytes;
use crate::Error;

/// One rank's call of a collective. All ranks must give the same kind, root and operator, and lengths
/// that agree. The memory is the host's. An input and an output lie apart, except as each kind says.
#[derive(Clone, Copy)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each kind describes its fields")]
pub enum Collective<'a> {
    /// Ends once every rank has called it.
    Barrier,
    /// Copies the root's `buffer` to the others'. Below 64 KiB, theirs may have another length.
    Broadcast { buffer: *mut [u8], root: u32 },
    /// Combines the inputs into the root's `output`, which may be its input. The others' is unused.
    Reduce { input: *const [u8], output: *mut [u8], operator: &'a dyn Operator, root: u32 },
    /// Combines the inputs into every `output`, which may be the input.
    AllReduce { input: *const [u8], output: *mut [u8], operator: &'a dyn Operator },
    /// Combines the inputs' blocks for each rank into its `output`, which may be its own block.
    ReduceScatter { input: Blocks<'a>, output: *mut [u8], operator: &'a dyn Operator },
    /// Combines the inputs up to this rank's, or those before it, into `output`, which may be the input.
    /// An exclusive scan leaves rank 0's output alone.
    Scan { input: *const [u8], output: *mut [u8], operator: &'a dyn Operator, is_inclusive: bool },
    /// Copies each `input` to its block of the root's `output`, where the root's own may already lie.
    /// The others' `output` only says whether the blocks are equal.
    Gather { input: *const [u8], output: Blocks<'a>, root: u32 },
    /// The reverse of `Gather`.
    Scatter { input: Blocks<'a>, output: *mut [u8], root: u32 },
    /// Copies each `input` to its block of every `output`, where this rank's may already lie.
    AllGather { input: *const [u8], output: Blocks<'a> },
    /// Copies each block of `input` to its rank's `output`, which may be the same blocks.
    AllToAll { input: Blocks<'a>, output: Blocks<'a> },
}

const NAMES: [&str; 10] = [
    "barrier",
    "broadcast",
    "reduce",
    "all-reduce",
    "reduce-scatter",
    "scan",
    "gather",
    "scatter",
    "all-gather",
    "all-to-all",
];

/// As MPI's users know them, for `bytelane status`.
const SHORT_NAMES: [&str; 10] = [
    "barrier",
    "broadcast",
    "reduce",
    "allreduce",
    "reduce_scatter",
    "scan",
    "gather",
    "scatter",
    "allgather",
    "alltoall",
];

impl Collective<'_> {
    pub(crate) fn short_name(&self) -> &'static str {
        SHORT_NAMES[self.summary().0]
    }

    /// The bytes that this rank gives, or for a scatter gets.
    pub(crate) fn own_len(&self, size: u32) -> usize {
        match *self {
            Self::Barrier => 0,
            Self::Broadcast { buffer: bytes, .. } | Self::Scatter { output: bytes, .. } => {
                bytes.len()
            }
            Self::Reduce { input, .. }
            | Self::AllReduce { input, .. }
            | Self::Scan { input, .. } => input.len(),
            Self::Gather { input, .. } | Self::AllGather { input, .. } => input.len(),
            Self::ReduceScatter { input, .. } | Self::AllToAll { input, .. } => {
                let ranks = if input.suit(size) { size } else { 0 };
                (0..ranks).map(|rank| input.of(rank).len()).sum()
            }
        }
    }

    /// Equal for the calls of all ranks, if they suit each other.
    pub(crate) fn digest(&self, fingerprint: u32) -> u32 {
        self.signature(fingerprint).0
    }

    /// Such as `all-reduce`.
    pub fn name(&self) -> &'static str {
        NAMES[self.summary().0]
    }

    #[inline(always)]
    pub(super) fn operator(&self) -> Option<&dyn Operator> {
        match *self {
            Self::Reduce { operator, .. }
            | Self::AllReduce { operator, .. }
            | Self::ReduceScatter { operator, .. }
            | Self::Scan { operator, .. } => Some(operator),
            _ => None,
        }
    }

    /// Its place in [`NAMES`], its root, and a length that all ranks know.
    #[inline(always)]
    fn summary(&self) -> (usize, u32, usize) {
        match *self {
            Self::Barrier => (0, 0, 0),
            Self::Broadcast { root, .. } => (1, root, 0),
            Self::Reduce { input, root, .. } => (2, root, input.len()),
            Self::AllReduce { input, .. } => (3, 0, input.len()),
            Self::ReduceScatter { input, .. } => (4, 0, input.common_len()),
            Self::Scan { input, is_inclusive, .. } => (5, is_inclusive.into(), input.len()),
            Self::Gather { root, .. } => (6, root, 0),
            Self::Scatter { root, .. } => (7, root, 0),
            Self::AllGather { output, .. } => (8, 0, output.common_len()),
            Self::AllToAll { output, .. } => (9, 0, output.common_len()),
        }
    }

    /// `fingerprint` stands for the type of its elements.
    #[inline(always)]
    pub(super) fn signature(&self, fingerprint: u32) -> Signature {
        let (kind, root, len) = self.summary();
        let mixed = (u64::from(root) << 32 | u64::from(fingerprint)) ^ (len as u64).rotate_left(16);
        let hash = (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32;
        Signature(hash & !Signature::KIND | (kind as u32 + 1))
    }

    /// Whether its lengths suit each other, and `size` ranks.
    #[inline(always)]
    pub(super) fn is_valid(&self, rank: u32, size: u32) -> bool {
        let fits = |blocks: Blocks, own: usize| blocks.suit(size) && blocks.of(rank).len() == own;
        let is_whole = |len: usize, it: &dyn Operator| len.is_multiple_of(it.element_len().max(1));
        match *self {
            Self::Barrier => true,
            Self::Broadcast { root, .. } => root < size,
            Self::Reduce { input, output, operator, root } => {
                let has_room = rank != root || input.len() == output.len();
                root < size && has_room && is_whole(input.len(), operator)
            }
            Self::AllReduce { input, output, operator }
            | Self::Scan { input, output, operator, .. } => {
                input.len() == output.len() && is_whole(input.len(), operator)
            }
            Self::ReduceScatter { input, output, operator } => {
                fits(input, output.len())
                    && (0..size).all(|it| is_whole(input.of(it).len(), operator))
            }
            Self::Gather { input, output, root } => {
                root < size && (rank != root || fits(output, input.len()))
            }
            Self::Scatter { input, output, root } => {
                root < size && (rank != root || fits(input, output.len()))
            }
            Self::AllGather { input, output } => fits(output, input.len()),
            Self::AllToAll { input, output } => {
                input.suit(size) && fits(output, input.of(rank).len())
            }
        }
    }

    /// The error for a call that is not valid.
    #[cold]
    pub(super) fn invalid(&self, size: u32) -> Error {
        let name = self.name();
        let blocks = match *self {
            Self::Broadcast { root, .. }
            | Self::Reduce { root, .. }
            | Self::Gather { root, .. }
            | Self::Scatter { root, .. }
                if root >= size =>
            {
                return Error::no_such_rank(root, size);
            }
            Self::AllToAll { input, .. } if !input.suit(size) => Some(input),
            Self::ReduceScatter { input, .. } | Self::Scatter { input, .. } => Some(input),
            Self::Gather { output, .. }
            | Self::AllGather { output, .. }
            | Self::AllToAll { output, .. } => Some(output),
            _ => None,
        };
        Error::Invalid(match blocks.filter(|blocks| !blocks.suit(size)) {
            Some(blocks) => {
                format!("this {name} has {blocks}; give it a part for each of {size} ranks")
            }
            None => format!(
                "the lengths in this {name} do not suit each other; give whole elements, and an \
                 output as long as the result"
            ),
        })
    }
}

/// What all ranks' calls have in common. It travels with their bytes, and is never 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Signature(pub(super) u32);

impl Signature {
    const KIND: u32 = 0xf;

    /// The error for bytes from `rank` that have another signature, or the wrong length.
    #[cold]
    pub(super) fn mismatch(self, rank: u32, theirs: Self) -> Box<Error> {
        let name = |it: Self| NAMES.get(((it.0 & Self::KIND) as usize).wrapping_sub(1));
        let (ours, theirs) = (name(self).unwrap_or(&"?"), name(theirs).unwrap_or(&"?"));
        Box::new(Error::Invalid(match ours == theirs {
            true => format!(
                "rank {rank} called {ours} with another root, type or length than this rank; \
                 give arguments that agree"
            ),
            false => format!(
                "rank {rank} called {theirs} where this rank called {ours}; \
                 make the same collective calls on every rank"
            ),
        }))
    }
}

/// A buffer with a block for each rank.
#[derive(Clone, Copy)]
pub struct Blocks<'a> {
    bytes: *mut [u8],
    places: Places<'a>,
}

#[derive(Clone, Copy)]
enum Places<'a> {
    Equal(usize),
    At(&'a [Range<usize>]),
    Apart(&'a [*const [u8]]),
}

impl<'a> Blocks<'a> {
    /// Blocks of `each` bytes, back to back. An output needs a pointer that allows writing.
    #[inline]
    pub fn equal(bytes: *const [u8], each: usize) -> Self {
        Self { bytes: bytes.cast_mut(), places: Places::Equal(each) }
    }

    /// Blocks at these `ranges` of `bytes`. In one call, either every rank's are equal, or none's.
    #[inline]
    pub fn at(bytes: *const [u8], ranges: &'a [Range<usize>]) -> Self {
        Self { bytes: bytes.cast_mut(), places: Places::At(ranges) }
    }

    /// Likewise for blocks that have an allocation each.
    pub(crate) fn apart(blocks: &'a [*const [u8]]) -> Self {
        Self { bytes: Bytes::EMPTY.raw(), places: Places::Apart(blocks) }
    }

    #[inline(always)]
    fn suit(self, size: u32) -> bool {
        let lies_within = |it: &Range<usize>| it.start <= it.end && it.end <= self.bytes.len();
        match self.places {
            Places::Equal(each) => each.checked_mul(size as usize) == Some(self.bytes.len()),
            Places::At(ranges) => ranges.len() == size as usize && ranges.iter().all(lies_within),
            Places::Apart(blocks) => blocks.len() == size as usize,
        }
    }

    #[inline(always)]
    fn common_len(self) -> usize {
        self.each().unwrap_or(0)
    }

    /// The length of each block, if they are equal.
    #[inline(always)]
    pub(super) fn each(self) -> Option<usize> {
        if let Places::Equal(each) = self.places { Some(each) } else { None }
    }

    #[inline]
    pub(super) fn longest(self) -> usize {
        match self.places {
            Places::Equal(each) => each,
            Places::At(ranges) => ranges.iter().map(Range::len).max().unwrap_or(0),
            Places::Apart(blocks) => blocks.iter().map(|block| block.len()).max().unwrap_or(0),
        }
    }

    /// All of them, if they lie back to back.
    pub(super) fn packed(self) -> Option<Bytes> {
        let Places::At(ranges) = self.places else { return self.each().map(|_| self.bytes.into()) };
        let whole = ranges.first()?.start..ranges.last()?.end;
        ranges.is_sorted_by(|a, b| a.end == b.start).then(|| Bytes::from(self.bytes).part(whole))
    }

    #[inline(always)]
    pub(super) fn of(self, rank: u32) -> Bytes {
        let (bytes, index) = (Bytes::from(self.bytes), rank as usize);
        match self.places {
            Places::Equal(each) => bytes.part(index * each..(index + 1) * each),
            Places::At(ranges) => bytes.part(ranges[index].clone()),
            Places::Apart(blocks) => blocks[index].into(),
        }
    }
}

impl fmt::Display for Blocks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = self.bytes.len();
        match self.places {
            Places::Equal(each) => write!(f, "{len} bytes for parts of {each}"),
            Places::At(ranges) => write!(f, "{} parts in {len} bytes", ranges.len()),
            Places::Apart(blocks) => write!(f, "{} parts", blocks.len()),
        }
    }
}

/// Combines arrays element by element. It must be associative, at least nearly so.
pub trait Operator {
    /// The bytes of one element. Arrays are cut only between elements.
    fn element_len(&self) -> usize;

    /// Unless it is, the operands stay in the order of their ranks.
    fn is_commutative(&self) -> bool;

    /// Writes `left` combined with `right` to `result`. It runs on the thread that polls the collective.
    ///
    /// # Safety
    /// All three are `len` bytes of whole elements, and `len` is not 0. `result` is `right`, or lies
    /// apart from both. Other ranks may be reading the operands. All are aligned as the caller's arrays
    /// are, up to 64 bytes.
    unsafe fn combine(&self, left: *const u8, right: *const u8, result: *mut u8, len: usize);

    /// Fails if [`combine`](Self::combine) has left a wrong result, which no other rank then gets.
    fn check(&self) -> crate::Result<()> {
        Ok(())
    }
}
