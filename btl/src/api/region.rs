//! Memory that peers may read and write at any time, and checked names for it.

use std::fmt;
use std::ops::{Deref, Range};
use std::ptr::slice_from_raw_parts_mut;

use antidote::Mutex;
use bytelane_modex::Cookie;
use siphasher::sip::SipHasher24;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::api::job::Roster;
use crate::memory::arena::{Extent, Purpose};
use crate::memory::regions::Registration;
use crate::memory::{Remote, check_range};
use crate::sys;
use crate::{Error, Result, gpu};

/// This rank's memory, open to puts, gets and atomics until it is dropped.
///
/// Peers may change it at any moment, so it lends no slice: [`read`](Self::read) and
/// [`write`](Self::write) copy, and a copy that races with another gives unspecified bytes.
/// Operations that start after the drop fail with [`Error::NoSuchRegion`].
///
/// ```
/// # let job = bytelane::Job::join()?;
/// # let mut device = job.device(0)?;
/// let region = job.region(64)?;
/// let handle = region.handle(); // Send it to a peer, which does this:
/// device.put(b"news", job.open(&handle)?.slice(8..12)?)?;
///
/// let mut seen = [0; 4];
/// region.read(8, &mut seen)?;
/// assert_eq!(&seen, b"news");
/// # Ok::<(), bytelane::Error>(())
/// ```
pub struct Region {
    backing: Backing,
    span: Span,
    handle: [u8; Self::HANDLE_LEN],
}

enum Backing {
    Host(Extent),
    // The registration is dropped first.
    Gpu { _registration: Registration, buffer: Mutex<gpu::Buffer> },
}

impl Region {
    /// The length of a [`handle`](Self::handle).
    pub const HANDLE_LEN: usize = size_of::<Handle>();

    pub(crate) fn new(roster: &Roster, len: usize) -> Result<Self> {
        let extent = roster.arena.allocate_patiently(len, Purpose::Region)?;
        Ok(Self::sealed(roster, (extent.start(), len), Backing::Host(extent)))
    }

    pub(crate) fn on_gpu(roster: &Roster, buffer: gpu::Buffer) -> Result<Self> {
        if buffer.kind().is_on_host() {
            let (kind, remedy) = (buffer.kind(), "use `region` or `window` for the host's");
            return Err(Error::Invalid(format!("this is {kind} memory, not a GPU's; {remedy}")));
        }
        let memory = slice_from_raw_parts_mut(buffer.as_ptr(), buffer.len());
        // SAFETY: the region keeps the buffer for longer, and it lends no slice.
        let registration = unsafe { roster.engine.register_gpu(memory, None) }?;
        let place = (registration.start(), buffer.len());
        Ok(Self::sealed(
            roster,
            place,
            Backing::Gpu { _registration: registration, buffer: Mutex::new(buffer) },
        ))
    }

    fn sealed(roster: &Roster, (start, len): (Remote, usize), backing: Backing) -> Self {
        let span = Span { job: roster.serial, rank: roster.rank(), start, len };
        let claim = Claim::of(span);
        let seal = claim.seal(roster.engine.record().cookie).into();
        Self { backing, span, handle: zerocopy::transmute!(Handle { claim, seal }) }
    }

    /// The address of its first byte, for kernels if it is GPU memory.
    pub fn as_ptr(&self) -> *mut u8 {
        self.span.start.address as *mut u8
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.span.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.span.is_empty()
    }

    /// All of it, for this rank's own operations.
    pub fn span(&self) -> Span {
        self.span
    }

    /// Bytes that any rank of the job can turn into a [`Span`], with [`Job::open`](crate::Job::open).
    pub fn handle(&self) -> [u8; Self::HANDLE_LEN] {
        self.handle
    }

    /// Fills `to` with the bytes from `offset` on.
    pub fn read(&self, offset: usize, to: &mut [u8]) -> Result<()> {
        self.span.slice(offset..offset.saturating_add(to.len()))?;
        match &self.backing {
            // SAFETY: the range was checked.
            Backing::Host(extent) => unsafe {
                sys::copy(extent.memory().cast::<u8>().add(offset), to.as_mut_ptr(), to.len())
            },
            Backing::Gpu { buffer, .. } => buffer.lock().read(offset, to)?,
        }
        Ok(())
    }

    /// Overwrites the bytes from `offset` on.
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        self.span.slice(offset..offset.saturating_add(from.len()))?;
        match &self.backing {
            // SAFETY: the range was checked, and no slice of a region exists.
            Backing::Host(extent) => unsafe {
                sys::copy(from.as_ptr(), extent.memory().cast::<u8>().add(offset), from.len())
            },
            Backing::Gpu { buffer, .. } => buffer.lock().write(offset, from)?,
        }
        Ok(())
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("len", &self.len()).finish()
    }
}

/// A [`Region`] on every rank, each known to all. It dereferences to this rank's.
///
/// Make one with [`Device::window`](crate::Device::window). Every device of the job can use it.
#[derive(Debug)]
pub struct Window {
    pub(crate) own: Region,
    pub(crate) spans: Vec<Span>,
}

impl Window {
    /// All of `rank`'s part.
    pub fn on(&self, rank: u32) -> Result<Span> {
        let span = self.spans.get(rank as usize).copied();
        span.ok_or_else(|| Error::no_such_rank(rank, self.spans.len() as u32))
    }
}

impl Deref for Window {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.own
    }
}

/// A range of some rank's [`Region`]: the target of a put, get or atomic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Span {
    /// The [`Roster::serial`] of the job whose ranks it counts by.
    pub(crate) job: u64,
    pub(crate) rank: u32,
    pub(crate) start: Remote,
    pub(crate) len: usize,
}

impl Span {
    /// Checks a [`Region::handle`].
    pub(crate) fn open(roster: &Roster, handle: &[u8]) -> Result<Self> {
        let invalid = || {
            let remedy = "pass the bytes of `Region::handle` unchanged";
            Error::Invalid(format!("this is not the handle of a region in this job; {remedy}"))
        };
        let Handle { claim, seal } = Handle::read_from_bytes(handle).map_err(|_| invalid())?;
        let rank = claim.rank.get();
        if rank >= roster.size || seal.get() != claim.seal(roster.record(rank)?.cookie) {
            return Err(invalid());
        }
        Some(claim.to_span(roster)).filter(|span| span.start.key.is_region()).ok_or_else(invalid)
    }

    /// The rank whose memory it is.
    pub fn rank(self) -> u32 {
        self.rank
    }

    /// Its length in bytes.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The part at `range`, counted from this span's start.
    #[inline]
    pub fn slice(self, range: Range<usize>) -> Result<Self> {
        check_range(&range, self.len)?;
        Ok(Self { start: self.start.offset(range.start), len: range.len(), ..self })
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Span").field("rank", &self.rank).field("len", &self.len).finish()
    }
}

/// A [`Span`] as it travels.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Claim {
    pub(crate) rank: U32,
    start: [U64; 2],
    len: U64,
}

impl Claim {
    fn of(Span { rank, start, len, .. }: Span) -> Self {
        Self { rank: rank.into(), start: start.to_wire(), len: (len as u64).into() }
    }

    /// What `rank` says of its part of a window, even if it has none.
    pub(crate) fn of_allocation(region: &Result<Region>, rank: u32) -> Self {
        let nothing = Self { rank: rank.into(), ..Self::default() };
        region.as_ref().map_or(nothing, |region| Self::of(region.span))
    }

    /// The reverse.
    pub(crate) fn to_part(self, roster: &Roster) -> Result<Span> {
        Some(self.to_span(roster)).filter(|span| span.start.key.is_region()).ok_or_else(|| {
            let rank = self.rank;
            Error::System(format!(
                "rank {rank} could not allocate its part of the window; see its error"
            ))
        })
    }

    /// Operations trust a span, so the caller must check that it names a region.
    fn to_span(self, roster: &Roster) -> Span {
        let start = Remote::from_wire(self.start);
        Span { job: roster.serial, rank: self.rank.get(), start, len: self.len.get() as usize }
    }

    /// Tells a handle from damaged bytes and from another job's. Soundness does not rest on it,
    /// since a span can name only a region, and no region is ever lent as a slice.
    fn seal(&self, owners: Cookie) -> u64 {
        SipHasher24::new_with_key(owners.as_bytes()).hash(self.as_bytes())
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Handle {
    claim: Claim,
    seal: U64,
}
