//! libfabric's C types and constants.

#![allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/fabric.rs"));
