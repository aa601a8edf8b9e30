//! NCCL's C interface. `calls` has each function in its newest form, `older` its earlier ones, and
//! `tables` says which version has which.
//!
//! # Safety
//! Every function here relies on NCCL's side of the contract: each pointer is valid for its use, and
//! each handle came from the plugin and has not been closed.

mod calls;
mod log;
mod older;
mod properties;
mod request;
mod status;
mod tables;
