//! GPU memory, through a CUDA driver that is found at run time.
//!
//! This is an internal layer of bytelane. It has run only against the stand-in driver in
//! `stand-in/`, and on no GPU.
//!
//! | Need | Start at |
//! |---|---|
//! | What a pointer points to | [`Location::of`] |
//! | Memory of any [`Kind`], to fill, copy and compare | [`Buffer`] |
//! | Copies that do not block | [`Stream`] and [`Event`] |
//! | Another process's device memory | [`IpcToken`] |
//! | Device memory for a NIC | [`Allocation::prepare_for_rdma`], [`DmaBuf`], [`Context::flush_rdma_writes`] |
//!
//! Only [`initialize`] and [`Context::open`] load or start CUDA, and only the latter creates a
//! context. Everything else borrows the program's own, works on any thread, and leaves that thread's
//! current context as it was. Only [`Stream::blocking`] waits for the program's kernels, so
//! elsewhere memory must be ready when it is handed over.
//!
//! The driver's functions are declared here, in the versions that CUDA 11 to 13 share. `cudarc`
//! panics where the library is missing, and would load it where the program has not.
//!
//! ```no_run
//! use bytelane_cuda::{Buffer, Context, Kind, Location};
//!
//! let mut buffer = Buffer::new(Context::open(0)?, Kind::Device, 4096)?;
//! buffer.write(100, b"hello")?;
//! assert_eq!(Location::of(buffer.as_ptr())?.kind(), Kind::Device);
//! # Ok::<(), bytelane_cuda::Error>(())
//! ```

mod buffer;
mod context;
mod error;
mod gpu;
mod ipc;
mod library;
mod location;
mod memory;
mod rdma;
mod stream;
mod sys;
mod witness;

pub use buffer::Buffer;
pub use context::Context;
pub use error::{Code, Error, Result};
pub use gpu::{Gpu, initialize};
pub use ipc::{Exporter, IpcToken, Mapping};
pub use location::{Allocation, Kind, Location};
pub use rdma::DmaBuf;
pub use stream::{Event, Stream};
