//! The crate against the stand-in driver, or against a GPU with `TEST_GPU=real`.

mod buffers;
mod contexts;
mod ipc;
mod loading;
mod program;
mod rdma;
mod rig;
mod streams;
mod strictness;
