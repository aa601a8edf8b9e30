//! bytelane as a network plugin for NCCL, with the tables of versions 6 to 12.
//!
//! `abi` translates NCCL's calls, `link` carries them out on an engine, and `host` decides which
//! devices there are. A panic aborts the process at the `extern "C"` function that it reaches.

mod abi;
mod error;
mod host;
mod link;
