//! Loads the plugin as NCCL does, in processes of their own.

#[path = "../../../../btl/tests/strict_provider/library.rs"]
mod strict_library;

mod abi;
mod closing;
mod devices;
mod efa;
mod gpu_memory;
mod instance;
mod job;
mod loading;
mod real_nccl;
mod ring;
mod shared_buffers;
mod transfers;
mod two_hosts;
