//! The tables that NCCL looks up by name. Each is the one before, with what its version changed.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null;

use super::properties::{V6, V7, V8, V9, V11, V12};
use super::{calls, older};

/// A function of any signature, or null.
type Function = *const c_void;

/// What every version starts with.
#[derive(Clone, Copy)]
#[repr(C)]
struct Core {
    name: *const c_char,
    init: Function,
    devices: Function,
    properties: Function,
    listen: Function,
    connect: Function,
    accept: Function,
    register: Function,
    register_dma_buf: Function,
    deregister: Function,
    send: Function,
    receive: Function,
    flush: Function,
    test: Function,
    close_send: Function,
    close_receive: Function,
    close_listener: Function,
}

#[repr(C)]
struct Table<const LATER: usize>(Core, [Function; LATER]);

// SAFETY: a table points only to code and to a constant.
unsafe impl<const LATER: usize> Sync for Table<LATER> {}

const CORE_6: Core = Core {
    name: c"bytelane".as_ptr(),
    init: older::init_v9 as _,
    devices: calls::devices as _,
    properties: calls::properties::<V6> as _,
    listen: older::listen_v10 as _,
    connect: older::connect_v6 as _,
    accept: older::accept_v6 as _,
    register: older::register_v7 as _,
    register_dma_buf: calls::register_dma_buf as _,
    deregister: calls::deregister as _,
    send: older::send_v8 as _,
    receive: older::receive_v9::<c_int> as _,
    flush: calls::flush as _,
    test: calls::test as _,
    close_send: calls::close_comm as _,
    close_receive: calls::close_comm as _,
    close_listener: calls::close_listener as _,
};

const CORE_7: Core = Core {
    properties: calls::properties::<V7> as _,
    connect: older::connect_v9 as _,
    accept: calls::accept as _,
    ..CORE_6
};

const CORE_8: Core =
    Core { properties: calls::properties::<V8> as _, register: calls::register as _, ..CORE_7 };

const CORE_9: Core = Core {
    properties: calls::properties::<V9> as _,
    send: older::send_v9 as _,
    receive: older::receive_v9::<usize> as _,
    ..CORE_8
};

const CORE_10: Core = Core {
    init: older::init_v10 as _,
    connect: older::connect_v10 as _,
    send: calls::send as _,
    receive: calls::receive::<usize> as _,
    ..CORE_9
};

const CORE_11: Core = Core {
    init: calls::init as _,
    properties: calls::properties::<V11> as _,
    listen: calls::listen as _,
    connect: calls::connect as _,
    ..CORE_10
};

const CORE_12: Core = Core { properties: calls::properties::<V12> as _, ..CORE_11 };

/// `getDeviceMr` and `irecvConsumed` (from version 7), `makeVDevice` (from 9), and `finalize` and
/// `setNetAttr` (from 11). Only `finalize` is required.
const LATER_11: [Function; 5] = [null(), null(), null(), calls::finalize as _, null()];

#[unsafe(export_name = "ncclNetPlugin_v6")]
static TABLE_6: Table<0> = Table(CORE_6, []);
#[unsafe(export_name = "ncclNetPlugin_v7")]
static TABLE_7: Table<2> = Table(CORE_7, [null(); 2]);
#[unsafe(export_name = "ncclNetPlugin_v8")]
static TABLE_8: Table<2> = Table(CORE_8, [null(); 2]);
#[unsafe(export_name = "ncclNetPlugin_v9")]
static TABLE_9: Table<3> = Table(CORE_9, [null(); 3]);
#[unsafe(export_name = "ncclNetPlugin_v10")]
static TABLE_10: Table<3> = Table(CORE_10, [null(); 3]);
#[unsafe(export_name = "ncclNetPlugin_v11")]
static TABLE_11: Table<5> = Table(CORE_11, LATER_11);
#[unsafe(export_name = "ncclNetPlugin_v12")]
static TABLE_12: Table<5> = Table(CORE_12, LATER_11);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::Handle;

    #[test]
    fn the_tables_and_the_handle_have_nccls_sizes() {
        let sizes = [
            size_of_val(&TABLE_6),
            size_of_val(&TABLE_7),
            size_of_val(&TABLE_8),
            size_of_val(&TABLE_9),
            size_of_val(&TABLE_10),
            size_of_val(&TABLE_11),
            size_of_val(&TABLE_12),
        ];
        assert_eq!(sizes, [136, 152, 152, 160, 160, 176, 176]);
        assert_eq!((size_of::<Handle>(), align_of::<Handle>()), (128, 1));
    }
}
