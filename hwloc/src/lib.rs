//! A node's cores, GPUs and NICs, and which of them each rank should get.
//!
//! A [`Topology`] is plain data, copied from hwloc once. [`Topology::place`] is a pure function of
//! it.
//!
//! ```
//! use bytelane_hwloc::{Options, Topology};
//!
//! let node = Topology::from_synthetic("package:2 numa:1 core:4 pu:2")?;
//! let plan = node.place(4, &Options::default())?;
//! assert_eq!(plan.ranks[3].cpus.to_string(), "12-15");
//! assert_eq!(plan.ranks[3].numa.to_string(), "1");
//! # Ok::<(), bytelane_hwloc::Error>(())
//! ```
//!
//! Building needs hwloc 2.5 or later. On Debian that is `libhwloc-dev`, and `libudev-dev` for
//! the linker.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod binding;
mod device;
mod ec2;
mod error;
mod file;
mod index_set;
mod kfd;
mod locality;
mod object;
mod place;
mod share;
mod source;
mod topology;

pub use binding::{bind, binding};
pub use device::{Bus, Distance, Gpu, Location, Nic, NicKind, PciAddress, Vendor};
pub use ec2::{Platform, Protocol};
pub use error::{Error, Result};
pub use index_set::IndexSet;
pub use kfd::{Link, LinkKind};
pub use locality::Locality;
pub use object::{Level, Numbering, Object};
pub use place::{Options, Placement, Plan};
pub use share::{CoreShare, core_share};
pub use source::Source;
pub use topology::Topology;
