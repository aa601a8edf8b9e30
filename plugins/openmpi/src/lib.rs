//! bytelane as components of Open MPI 4.1 or 5.0: a `pml`, a `coll` and a `btl`, which share one engine.
//! So they are one library, which is linked under each one's file name.
//!
//! Open MPI's callbacks call back into them, so no lock or `&mut` is ever held across one. A
//! panic aborts the process at the `extern "C"` function that it reaches.

mod btl;
mod coll;
mod component;
mod cuda;
mod datatype;
mod directory;
mod exits;
mod finalize;
mod lane;
mod lock;
mod log;
mod modex;
mod monitoring;
mod name_service;
mod object;
mod parameters;
mod pml;
mod progress;
mod runtime;
mod topology;
mod version;

#[allow(dead_code, missing_docs, nonstandard_style, unsafe_op_in_unsafe_fn, unnecessary_transmutes)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod opal {
    include!(concat!(env!("OUT_DIR"), "/opal.rs"));
}
