//! The safe API: jobs, devices and regions, which own or borrow all the memory that they move.

pub(crate) mod device;
pub mod gpu;
pub(crate) mod job;
#[cfg(doctest)]
mod misuse;
pub(crate) mod region;
