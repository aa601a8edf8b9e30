//! The engine: devices that send tagged messages and act on their peers' memory.
//!
//! This layer runs no callbacks and owns no buffers. [`Device::poll`] yields [`Event`]s, and the
//! caller keeps memory valid until an operation has completed, which is why much of it is `unsafe`.
//!
//! - Messages from one device to another arrive in the order in which they were posted.
//! - Puts, gets and atomics are ordered neither with each other nor with messages, until complete.
//! - A complete operation needs no further call from its sender, and an incomplete one is carried on
//!   by the service thread if its device's owner goes quiet.
//! - Puts and gets can have GPU memory at either end, which its key tells. Messages cannot.

mod backlog;
mod count;
mod counters;
mod descriptors;
mod device;
mod emulation;
mod engine;
mod event;
mod gpu;
#[cfg(test)]
mod malformed;
mod peers;
mod report;
mod routes;
mod service;
mod stalls;
mod state;
mod watch;
mod worker;

pub use crate::memory::regions::Registration;
pub use crate::transport::fabric::{describe_network, pick_nics, usable_nics};
pub use count::{MAX_DEVICES, default_devices};
pub use counters::{Counters, Tally, Traffic};
pub use descriptors::MAX_HEAD;
pub use device::Device;
pub use engine::{Builder, Engine};
pub use event::{Completion, Event, Glance, Message, Posted};
pub use report::PeerReport;
