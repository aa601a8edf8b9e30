//! Memory that transfers use: regions and their keys, buffers, and what local peers can map.

pub(crate) mod arena;
mod bounce;
pub(crate) mod buffer;
pub(crate) mod heap;
mod key;
mod local;
mod movable;
pub(crate) mod regions;
mod runs;
mod slabs;
pub(crate) mod space;

pub(crate) use self::bounce::{BounceBuffers, weight};
pub use self::key::{Key, Remote};
pub use self::local::Memory;
pub(crate) use self::local::check_range;
pub(crate) use self::movable::Movable;
