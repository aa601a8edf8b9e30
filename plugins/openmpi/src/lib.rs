//! bytelane as a BTL component for Open MPI 4.1 or 5.0.
//!
//! Open MPI's callbacks call back into the BTL, so no lock or `&mut` is ever held across one. A
//! panic aborts the process at the `extern "C"` function that it reaches.

mod component;
mod convertor;
mod cuda;
mod directory;
mod endpoint;
mod finalize;
mod fragment;
mod lane;
mod lock;
mod log;
mod modex;
mod module;
mod name_service;
mod own_lock;
mod parameters;
mod progress;
mod registration;
mod rma;
mod runtime;
mod send;
mod topology;
mod version;

#[allow(dead_code, missing_docs, nonstandard_style, unsafe_op_in_unsafe_fn, unnecessary_transmutes)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod opal {
    include!(concat!(env!("OUT_DIR"), "/opal.rs"));
}
