//! Loads the plugin as NCCL does, in processes of their own.

mod abi;
mod closing;
mod devices;
mod job;
mod loading;
mod real_nccl;
mod transfers;
mod two_hosts;
