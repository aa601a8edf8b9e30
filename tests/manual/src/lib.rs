//! Each page of the manual as the documentation of a module, which makes its Rust code a doctest.

#[path = "../../../examples/unix-driver/src/lib.rs"]
mod driver;

pub use driver::UnixSockets;

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
