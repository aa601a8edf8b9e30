//! What can go wrong.

use std::ffi::CStr;
use std::{fmt, ptr};

use crate::{Kind, library};

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The driver's library is missing; this holds the cause.
    #[error(
        "CUDA cannot be loaded ({0}); install NVIDIA's driver, or add the directory of \
         libcuda.so.1 to LD_LIBRARY_PATH"
    )]
    Load(String),
    /// The driver lacks a function.
    #[error("the CUDA driver has no {call}; install one for CUDA 11.7 or later")]
    OldDriver {
        /// The function's symbol.
        call: &'static str,
    },
    /// The driver refused a call.
    #[error("{call} failed: {code}; {}", code.remedy())]
    Call {
        /// The function's symbol.
        call: &'static str,
        /// What it returned.
        code: Code,
    },
    /// No GPU has this ordinal.
    #[error("there is no GPU {ordinal}; choose one below {count}, or widen CUDA_VISIBLE_DEVICES")]
    NoSuchGpu {
        /// The ordinal that was asked for.
        ordinal: usize,
        /// How many GPUs are visible.
        count: usize,
    },
    /// Memory belongs to no context, and the program has none on its GPU to borrow.
    #[error("the program has no CUDA context on GPU {ordinal}; make one current on this thread")]
    NoContext {
        /// The memory's GPU.
        ordinal: usize,
    },
    /// The host has too little memory.
    #[error("{len} bytes of host memory cannot be allocated; ask for less")]
    OutOfHostMemory {
        /// What was asked for.
        len: usize,
    },
    /// A range ends outside its buffer or allocation.
    #[error("{len} bytes at offset {offset} do not fit in {size} bytes; check the length")]
    OutOfBounds {
        /// Where the range starts.
        offset: usize,
        /// The range's length.
        len: usize,
        /// The length of what should hold it.
        size: usize,
    },
    /// Only device memory can be exported.
    #[error("{0} memory cannot be exported; stage it, or allocate it with cudaMalloc")]
    NotDeviceMemory(Kind),
    /// This device memory has no IPC handle.
    #[error(
        "CUDA IPC cannot export memory from a pool or from cuMemCreate; stage it, or allocate it \
         with cudaMalloc"
    )]
    NotIpcCapable,
    /// A token of this process names memory that it has freed since.
    #[error("the exported memory was freed; keep it until its transfer is complete")]
    Freed,
    /// The GPU or its driver lacks a feature, which this names.
    #[error("the GPU or its driver does not support {0}; stage through pinned host memory")]
    Unsupported(&'static str),
}

impl Error {
    /// The driver's error, if a call failed.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Call { code, .. } => Some(*code),
            _ => None,
        }
    }
}

/// One of the driver's error numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(i32);

impl Code {
    pub(crate) const INVALID_VALUE: Self = Self(1); // CUDA_ERROR_INVALID_VALUE
    pub(crate) const OUT_OF_MEMORY: Self = Self(2); // CUDA_ERROR_OUT_OF_MEMORY
    pub(crate) const INVALID_CONTEXT: Self = Self(201); // CUDA_ERROR_INVALID_CONTEXT
    pub(crate) const ALREADY_MAPPED: Self = Self(208); // CUDA_ERROR_ALREADY_MAPPED
    pub(crate) const NOT_READY: Self = Self(600); // CUDA_ERROR_NOT_READY
    pub(crate) const CONTEXT_IS_DESTROYED: Self = Self(709); // CUDA_ERROR_CONTEXT_IS_DESTROYED
    pub(crate) const NOT_SUPPORTED: Self = Self(801); // CUDA_ERROR_NOT_SUPPORTED

    pub(crate) fn new(number: i32) -> Self {
        Self(number)
    }

    /// The `CUresult`.
    pub fn number(self) -> i32 {
        self.0
    }

    fn description(self) -> Option<&'static CStr> {
        let mut text = ptr::null();
        // SAFETY: on success the text is static and terminated, in a library that stays loaded.
        unsafe {
            library::loaded()?.cuGetErrorString(self.0, &mut text).ok()?;
            Some(CStr::from_ptr(text))
        }
    }

    fn remedy(self) -> &'static str {
        match self.0 {
            1 => "check that the memory is still allocated, and as long as the transfer",
            2 => "free some memory, or ask for less",
            3 => "start CUDA first, and do not use it after a fork",
            4 | 201 | 709 => "finish all transfers before destroying a context or resetting a GPU",
            34 => "take the toolkit's stubs directory out of LD_LIBRARY_PATH",
            46 | 100 | 101 => "check nvidia-smi and CUDA_VISIBLE_DEVICES",
            205 | 208 | 217 | 711 => {
                "IPC needs GPUs with peer access, and processes that share their PID and IPC \
                 namespaces; otherwise stage through host memory"
            }
            400 => "use a handle only with its own context, and while its owner keeps it",
            700..=702 | 710 | 714..=719 => {
                "earlier work on the GPU failed; find it with compute-sanitizer"
            }
            801 => "stage through pinned host memory",
            803 | 804 => "install a libcuda.so.1 that matches the kernel's driver",
            _ => "check nvidia-smi and the kernel's log",
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.description() {
            Some(text) => write!(f, "{} (CUDA error {})", text.to_string_lossy(), self.0),
            None => write!(f, "CUDA error {}", self.0),
        }
    }
}

pub(crate) fn check_bounds(offset: usize, len: usize, size: usize) -> Result<()> {
    match offset.checked_add(len) {
        Some(end) if end <= size => Ok(()),
        _ => Err(Error::OutOfBounds { offset, len, size }),
    }
}
