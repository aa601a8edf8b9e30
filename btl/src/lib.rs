//! A byte-transfer layer for the ranks of a parallel job.
//!
//! [`raw`] is the engine, on which the Open MPI component sits. [`transport`] is what the engine
//! asks of a way to move bytes.

mod address;
mod error;
mod memory;
mod os;
mod parcels;
pub mod raw;
pub mod settings;
mod sync;
pub mod transport;

pub use address::{Address, DeviceName};
pub use bytelane_modex as modex;
pub use error::{Error, Result};
pub use raw::peers::Peer;
pub use settings::Settings;
