//! NCCL's connections and requests, on the engine.
//!
//! A connection runs one way. Its receiver offers each buffer that it posts, and its sender matches
//! sends with those offers. A matched send is put and then announced, or if it is short, sent within
//! the announcement. Nothing travels before its buffer is there, so nothing is ever set aside.

mod connections;
mod control;
mod dispatcher;
#[cfg(test)]
mod malformed;
mod memory;
mod port;
mod receiving;
mod region;
mod requests;
mod sending;
mod wire;

pub(crate) use connections::{Connection, Listener};
pub(crate) use memory::{Buffer, Memory};
pub(crate) use port::Port;
pub(crate) use region::Kind;
pub(crate) use requests::{MAX_GROUP, MAX_SENDS, Slot};
pub(crate) use wire::{Handle, MAX_MESSAGE};
