//! Tells what a pointer points to.

use std::ffi::{c_uint, c_void};
use std::fmt;

use crate::error::check_bounds;
use crate::sys::{self, Address, Device, Driver, Handle};
use crate::{Code, Context, Error, Gpu, Result, gpu, library};

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Ordinary memory, which CUDA does not know.
    Host,
    /// Host memory that CUDA has locked, so that copies to and from it do not block.
    Pinned,
    /// Memory that migrates between the host and GPUs.
    Managed,
    /// A GPU's memory. The CPU faults on it.
    Device,
}

impl Kind {
    /// Whether the CPU may touch it at any time. Some GPUs forbid that for managed memory.
    pub fn is_on_host(self) -> bool {
        matches!(self, Self::Host | Self::Pinned)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Host => "host",
            Self::Pinned => "pinned",
            Self::Managed => "managed",
            Self::Device => "device",
        })
    }
}

/// The [`Kind`] of memory at an address, and its allocation if CUDA knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// See [`Kind::Host`].
    Host,
    /// See [`Kind::Pinned`].
    Pinned(Allocation),
    /// See [`Kind::Managed`].
    Managed(Allocation),
    /// See [`Kind::Device`].
    Device(Allocation),
}

impl Location {
    /// Locates any address, without touching it.
    ///
    /// Until the program has started CUDA this is [`Host`](Self::Host), and it loads and starts nothing.
    pub fn of(pointer: *const u8) -> Result<Self> {
        let Some(driver) = library::loaded() else { return Ok(Self::Host) };
        match Attributes::of(driver, pointer.addr()) {
            Ok(attributes) => Ok(attributes.locate(driver)),
            Err(error) => match error.code() {
                Some(Code::INVALID_VALUE | Code::INVALID_CONTEXT) => Ok(Self::Host),
                _ if gpu::count(driver).is_err() => Ok(Self::Host),
                _ => Err(error),
            },
        }
    }

    /// The kind of memory.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Host => Kind::Host,
            Self::Pinned(_) => Kind::Pinned,
            Self::Managed(_) => Kind::Managed,
            Self::Device(_) => Kind::Device,
        }
    }

    /// The allocation, unless this is ordinary host memory.
    pub fn allocation(&self) -> Option<&Allocation> {
        match self {
            Self::Host => None,
            Self::Pinned(found) | Self::Managed(found) | Self::Device(found) => Some(found),
        }
    }

    pub(crate) fn on_device(self) -> Result<Allocation> {
        match self {
            Self::Device(allocation) => Ok(allocation),
            other => Err(Error::NotDeviceMemory(other.kind())),
        }
    }
}

/// What CUDA knew about an allocation when it was located.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    gpu: Gpu,
    context: Option<Context>,
    base: Address,
    size: usize,
    buffer_id: u64,
}

impl Allocation {
    /// The GPU that it is on, or was allocated for.
    pub fn gpu(&self) -> Gpu {
        self.gpu
    }

    /// The context that owns it. Memory from a pool or from `cuMemCreate` has none, and gets the
    /// locating thread's if that is on its GPU, or else the primary context if that is in use, or else
    /// the last that a thread had when it located such memory.
    pub fn context(&self) -> Result<Context> {
        self.context.ok_or(Error::NoContext { ordinal: self.gpu.ordinal() })
    }

    /// Its first address. For memory from `cuMemCreate`, that of the whole reserved range.
    pub fn base(&self) -> usize {
        self.base
    }

    /// Its length from [`base`](Self::base).
    pub fn size(&self) -> usize {
        self.size
    }

    /// A number that no other allocation of this process has or will have, even at this address.
    pub fn buffer_id(&self) -> u64 {
        self.buffer_id
    }

    /// Fails unless it holds `len` bytes at `pointer`.
    pub fn check_range(&self, pointer: *const u8, len: usize) -> Result<()> {
        check_bounds(pointer.addr().wrapping_sub(self.base), len, self.size)
    }
}

/// That of the allocation at `address`, or zero if there is none.
pub(crate) fn buffer_id(driver: &Driver, address: Address) -> Option<u64> {
    Some(Attributes::of(driver, address).ok()?.buffer_id)
}

/// The driver's answers. The memory type stays zero for an address that it does not know.
#[derive(Default)]
struct Attributes {
    memory_type: c_uint,
    is_managed: c_uint,
    device: Device,
    context: Handle,
    base: Address,
    size: usize,
    buffer_id: u64,
}

impl Attributes {
    fn of(driver: &Driver, address: Address) -> Result<Self> {
        let mut found = Self::default();
        let questions: [(_, *mut c_void); 7] = [
            (sys::POINTER_MEMORY_TYPE, (&raw mut found.memory_type).cast()),
            (sys::POINTER_IS_MANAGED, (&raw mut found.is_managed).cast()),
            (sys::POINTER_DEVICE_ORDINAL, (&raw mut found.device).cast()),
            (sys::POINTER_CONTEXT, (&raw mut found.context).cast()),
            (sys::POINTER_RANGE_START, (&raw mut found.base).cast()),
            (sys::POINTER_RANGE_SIZE, (&raw mut found.size).cast()),
            (sys::POINTER_BUFFER_ID, (&raw mut found.buffer_id).cast()),
        ];
        let mut names = questions.map(|(name, _)| name);
        let mut values = questions.map(|(_, value)| value);
        let count = questions.len() as c_uint;
        // SAFETY: each field has the type of its attribute.
        unsafe {
            driver.cuPointerGetAttributes(count, names.as_mut_ptr(), values.as_mut_ptr(), address)
        }?;
        Ok(found)
    }

    fn locate(self, driver: &'static Driver) -> Location {
        let variant = match self.memory_type {
            _ if self.is_managed != 0 => Location::Managed,
            0 => return Location::Host,
            sys::MEMORY_TYPE_HOST => Location::Pinned,
            _ => Location::Device,
        };
        let gpu = Gpu { driver, device: self.device };
        let context = Context::for_memory(gpu, self.context);
        let Self { base, size, buffer_id, .. } = self;
        variant(Allocation { gpu, context, base, size, buffer_id })
    }
}
