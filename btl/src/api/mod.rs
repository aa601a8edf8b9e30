//! The safe API: jobs, communicators, devices and regions, which own or borrow all the memory that they move.

pub mod comm;
pub(crate) mod device;
pub mod gpu;
pub(crate) mod job;
#[cfg(doctest)]
mod misuse;
pub(crate) mod region;
