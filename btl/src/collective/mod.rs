//! Collective operations, each written as an `async fn` that never blocks.
//!
//! The [`algorithms`] go in rounds, and move bytes through an [`exchange`]. That takes a node's shared
//! [`slots`] where it can, and messages otherwise. They choose by the ranks' [`layout`] and by common
//! sizes alone, so a result does not depend on timing, or on whether there are slots.

mod algorithms;
mod bytes;
mod call;
mod commons;
mod exchange;
mod layout;
mod messages;
mod schedule;
mod shared;
mod sharing;
mod short;
mod site;
mod slots;
#[cfg(test)]
mod tests;

pub(crate) use self::bytes::Bytes;
pub use self::call::{Blocks, Collective, Operator};
pub(crate) use self::commons::Commons;
pub(crate) use self::messages::{Arrived, Messages};
pub(crate) use self::schedule::Scheduler;
pub(crate) use self::site::Site;

/// The error is boxed, since a result passes through memory at each `await`.
type Result<T, E = Box<crate::Error>> = std::result::Result<T, E>;
