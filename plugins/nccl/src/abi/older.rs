//! The forms that functions had before version 12, each named after the last version to have it.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null;

use super::calls::{self, Out, Unused, length};
use super::log::Logger;
use super::request::{Comm, Request};
use super::status::{Status, status};
use crate::link::{Handle, Listener, Memory};

type OutComm<'a> = Out<'a, Option<Box<Comm>>>;

pub(super) extern "C" fn init_v9(logger: Option<Logger>) -> Status {
    init_v10(logger, null())
}

pub(super) extern "C" fn init_v10(logger: Option<Logger>, profiler: Unused) -> Status {
    calls::init(&mut MaybeUninit::uninit(), 0, null(), logger, profiler)
}

pub(super) extern "C" fn listen_v10(
    index: c_int,
    handle: Out<'_, Handle>,
    out: Out<'_, Option<Box<Listener>>>,
) -> Status {
    calls::listen(null(), index, handle, out)
}

pub(super) extern "C" fn connect_v6(index: c_int, handle: &Handle, out: OutComm<'_>) -> Status {
    connect_v9(index, handle, out, null())
}

pub(super) extern "C" fn connect_v9(
    index: c_int,
    handle: &Handle,
    out: OutComm<'_>,
    gpu_handle: Unused,
) -> Status {
    calls::connect(null(), index, handle, out, gpu_handle)
}

pub(super) extern "C" fn connect_v10(
    index: c_int,
    _config: Unused,
    handle: &Handle,
    out: OutComm<'_>,
    gpu_handle: Unused,
) -> Status {
    connect_v9(index, handle, out, gpu_handle)
}

pub(super) extern "C" fn accept_v6(listener: &Listener, out: OutComm<'_>) -> Status {
    calls::accept(listener, out, null())
}

pub(super) unsafe extern "C" fn register_v7(
    comm: &Comm,
    start: *mut u8,
    len: c_int,
    kind: c_int,
    out: Out<'_, Option<Box<Memory>>>,
) -> Status {
    // SAFETY: the caller's promises are the same.
    with_length(len, |len| unsafe { calls::register(comm, start, len, kind, out) })
}

pub(super) extern "C" fn send_v8(
    comm: &Comm,
    start: *const u8,
    len: c_int,
    tag: c_int,
    memory: Option<&Memory>,
    out: Out<'_, Request>,
) -> Status {
    with_length(len, |len| send_v9(comm, start, len, tag, memory, out))
}

pub(super) extern "C" fn send_v9(
    comm: &Comm,
    start: *const u8,
    len: usize,
    tag: c_int,
    memory: Option<&Memory>,
    out: Out<'_, Request>,
) -> Status {
    calls::send(comm, start, len, tag, memory, null(), out)
}

pub(super) unsafe extern "C" fn receive_v9<Len: Copy + TryInto<usize>>(
    comm: &Comm,
    count: c_int,
    starts: *const *mut u8,
    lens: *const Len,
    tags: *const c_int,
    memories: *const Option<&Memory>,
    out: Out<'_, Request>,
) -> Status {
    // SAFETY: the caller's promises are the same.
    unsafe { calls::receive(comm, count, starts, lens, tags, memories, null(), out) }
}

fn with_length(len: c_int, call: impl FnOnce(usize) -> Status) -> Status {
    length(len).map_or_else(|error| status(|| Err(error)), call)
}
