//! What the engine promises beyond the conformance suite, between real processes where it matters.

mod admission;
mod deaths;
mod footprint;
mod limits;
mod lost_peers;
mod network;
mod node;
mod process;
mod quiet_owners;
#[path = "../common/rerun.rs"]
mod rerun;

mod sleeping;
#[path = "../common/time_limit.rs"]
mod time_limit;
mod valgrind;
mod versions;
