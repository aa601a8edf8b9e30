//! Each of the plugin's functions, in the form of version 12. A pointer that is only written is a
//! `&mut MaybeUninit`, and one that hands over an object is a `Box`.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::{self, slice_from_raw_parts_mut};
use std::sync::{Mutex, OnceLock};

use super::log::{self, Logger};
use super::properties::{Describe, GPU_MEMORY, HOST_MEMORY};
use super::request::{Comm, Request};
use super::status::{Status, status};
use crate::error::{Error, Result};
use crate::host::{self, Device};
use crate::link::{Buffer, Handle, Kind, Listener, MAX_GROUP, Memory};

pub(super) type Out<'a, T> = &'a mut MaybeUninit<T>;

/// An argument that this plugin has no use for.
pub(super) type Unused = *const c_void;

static DEVICES: OnceLock<Vec<Device>> = OnceLock::new();

fn all_devices() -> &'static [Device] {
    DEVICES.get().map_or(&[], Vec::as_slice)
}

fn device(index: c_int) -> Result<&'static Device> {
    let device = usize::try_from(index).ok().and_then(|index| all_devices().get(index));
    device.ok_or_else(|| Error::Misuse(format!("there is no device {index}")))
}

/// All communicators share the devices, so their contexts hold nothing.
pub(super) extern "C" fn init(
    context: Out<'_, Unused>,
    _communicator: u64,
    _config: Unused,
    logger: Option<Logger>,
    _profiler: Unused,
) -> Status {
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = STARTING.lock();
    context.write(ptr::from_ref(&DEVICES).cast());
    log::speak_through(logger);
    status(|| {
        if DEVICES.get().is_none() {
            _ = DEVICES.set(host::start(logger.and_then(log::nccl_version))?);
        }
        Ok(())
    })
}

pub(super) extern "C" fn finalize(_context: Unused) -> Status {
    all_devices().iter().for_each(Device::forget_calls);
    close(())
}

pub(super) extern "C" fn devices(count: Out<'_, c_int>) -> Status {
    count.write(all_devices().len() as c_int);
    Status::Success
}

pub(super) extern "C" fn properties<P: Describe>(index: c_int, out: Out<'_, P>) -> Status {
    status(|| device(index).map(|device| _ = out.write(P::describe(index, &device.properties))))
}

pub(super) extern "C" fn listen(
    _context: Unused,
    index: c_int,
    handle: Out<'_, Handle>,
    out: Out<'_, Option<Box<Listener>>>,
) -> Status {
    let out = out.write(None);
    status(|| {
        let (listener, own) = device(index)?.listen()?;
        handle.write(own);
        *out = Some(Box::new(listener));
        Ok(())
    })
}

pub(super) extern "C" fn connect(
    _context: Unused,
    index: c_int,
    handle: &Handle,
    out: Out<'_, Option<Box<Comm>>>,
    _gpu_handle: Unused,
) -> Status {
    let out = out.write(None);
    status(|| device(index)?.connect(handle).map(|end| *out = end.map(Comm).map(Box::new)))
}

pub(super) extern "C" fn accept(
    listener: &Listener,
    out: Out<'_, Option<Box<Comm>>>,
    _gpu_handle: Unused,
) -> Status {
    out.write(listener.accept().map(Comm).map(Box::new));
    Status::Success
}

pub(super) unsafe extern "C" fn register(
    comm: &Comm,
    start: *mut u8,
    len: usize,
    kind: c_int,
    out: Out<'_, Option<Box<Memory>>>,
) -> Status {
    // SAFETY: the caller's promises are the same.
    unsafe { register_dma_buf(comm, start, len, kind, 0, -1, out) }
}

pub(super) unsafe extern "C" fn register_dma_buf(
    comm: &Comm,
    start: *mut u8,
    len: usize,
    kind: c_int,
    offset: u64,
    fd: c_int,
    out: Out<'_, Option<Box<Memory>>>,
) -> Status {
    // SAFETY: NCCL keeps it open during the call.
    let dma_buf = (fd >= 0).then(|| (unsafe { BorrowedFd::borrow_raw(fd) }, offset));
    let out = out.write(None);
    status(|| {
        let kind = match kind {
            HOST_MEMORY => Kind::Host,
            GPU_MEMORY => Kind::Gpu(dma_buf),
            _ => return Err(Error::Misuse(format!("there is no memory of type {kind}"))),
        };
        // SAFETY: NCCL keeps the memory until it deregisters it, and leaves it to open requests.
        let memory = unsafe { comm.0.register(slice_from_raw_parts_mut(start, len), kind) }?;
        *out = Some(Box::new(memory));
        Ok(())
    })
}

pub(super) extern "C" fn deregister(_comm: Unused, memory: Option<Box<Memory>>) -> Status {
    close(memory)
}

pub(super) extern "C" fn send(
    comm: &Comm,
    start: *const u8,
    len: usize,
    tag: c_int,
    memory: Option<&Memory>,
    _profiler: Unused,
    out: Out<'_, Request>,
) -> Status {
    let out = out.write(Request::NONE);
    status(|| {
        let buffer = comm.0.buffer(memory, start.expose_provenance(), len)?;
        comm.0.send(buffer, tag).map(|slot| *out = Request::new(comm, slot))
    })
}

/// `Len` is `int` up to version 8. The request may hold a hint on entry, which is safe to ignore.
pub(super) unsafe extern "C" fn receive<Len: Copy + TryInto<usize>>(
    comm: &Comm,
    count: c_int,
    starts: *const *mut u8,
    lens: *const Len,
    tags: *const c_int,
    memories: *const Option<&Memory>,
    _profiler: Unused,
    out: Out<'_, Request>,
) -> Status {
    let out = out.write(Request::NONE);
    status(|| {
        let mut parts = [(Buffer::EMPTY, 0); MAX_GROUP];
        let parts = parts.get_mut(..count as usize).filter(|_| count > 0).ok_or_else(|| {
            Error::Misuse(format!("a receive takes 1 to {MAX_GROUP} buffers, not {count}"))
        })?;
        for (at, part) in parts.iter_mut().enumerate() {
            // SAFETY: each array has `count` entries.
            let (start, len, tag, memory) =
                unsafe { (*starts.add(at), *lens.add(at), *tags.add(at), *memories.add(at)) };
            *part = (comm.0.buffer(memory, start.expose_provenance(), length(len)?)?, tag);
        }
        comm.0.receive(parts).map(|slot| *out = Request::new(comm, slot))
    })
}

pub(super) fn length(len: impl TryInto<usize>) -> Result<usize> {
    len.try_into().map_err(|_| Error::Misuse("a size is negative".into()))
}

/// It gives no request, which means that it has finished.
pub(super) unsafe extern "C" fn flush(
    _comm: Unused,
    count: c_int,
    _starts: Unused,
    lens: *const c_int,
    memories: *const Option<&Memory>,
    out: Out<'_, Request>,
) -> Status {
    out.write(Request::NONE);
    // SAFETY: both arrays have `count` entries, and NCCL sets the memory of each that is not empty.
    let mut filled = (0..count as isize)
        .filter_map(|at| unsafe { if *lens.offset(at) > 0 { *memories.offset(at) } else { None } });
    status(|| filled.try_for_each(Memory::flush))
}

pub(super) unsafe extern "C" fn test(
    request: Request,
    done: Out<'_, c_int>,
    out_sizes: *mut c_int,
) -> Status {
    let done = done.write(0);
    // SAFETY: NCCL tests only the requests that it was given, on open connections.
    let (connection, slot) = unsafe { request.parts() };
    status(|| {
        let Some(sizes) = connection.test(slot)? else {
            poll_everything_now_and_then();
            return Ok(());
        };
        *done = 1;
        if !out_sizes.is_null() {
            for (at, &size) in sizes.as_slice().iter().enumerate() {
                // SAFETY: there is an entry for each of the request's buffers.
                unsafe { out_sizes.add(at).write(size as c_int) };
            }
        }
        Ok(())
    })
}

/// What a caller is waiting for may depend on a request of its own on another port.
fn poll_everything_now_and_then() {
    const PERIOD: u32 = 64;
    thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
    if CALLS.replace((CALLS.get() + 1) % PERIOD) == 0 {
        all_devices().iter().for_each(Device::try_poll);
    }
}

pub(super) extern "C" fn close_comm(comm: Option<Box<Comm>>) -> Status {
    close(comm)
}

pub(super) extern "C" fn close_listener(listener: Option<Box<Listener>>) -> Status {
    close(listener)
}

fn close<T>(object: T) -> Status {
    drop(object);
    all_devices().iter().for_each(Device::close_idle_ports);
    Status::Success
}
