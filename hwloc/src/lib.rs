//! The node's topology, as bytelane needs it.
//!
//! Building needs hwloc 2.5 or later. On Debian that is `libhwloc-dev`, and `libudev-dev` for
//! the linker.
//!
//! ```
//! let share = bytelane_hwloc::core_share(4)?;
//! assert!(share.cores >= 1);
//! # Ok::<(), bytelane_hwloc::Error>(())
//! ```

#![forbid(unsafe_code)]

mod error;
mod share;
mod topology;

pub use error::{Error, Result};
pub use share::{CoreShare, core_share};
