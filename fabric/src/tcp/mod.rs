//! Asks the kernel what libfabric does not tell: whether a silent peer is dead, stopped or cut off.
//!
//! A [`Survey`] lists the TCP connections that providers hold. A [`Probe`] connects to a peer's
//! listening port, which its kernel answers even while the peer is stopped. RDMA endpoints have no
//! such port, so each gets a [`Listener`].

mod fork;
mod probe;
mod socket;
mod survey;

pub use self::fork::Address;
pub use self::probe::{Answer, Listener, Probe};
pub use self::survey::{Backlog, Survey, close_on_exec, reset_accepted};
