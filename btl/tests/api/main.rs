//! The safe API, as a program sees it.

#[macro_use]
extern crate bytelane_tests;

mod bursts;
mod collectives;
mod counters;
mod deadlocks;
mod deaths;
mod devices;
mod forks;
mod leaving;
mod limits;
mod messages;
mod order;
mod ownership;
mod pressure;
#[path = "../common/ranks.rs"]
mod ranks;
mod regions;
mod rma;
mod sleeping;
mod support;
mod timeouts;
