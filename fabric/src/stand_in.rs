//! A strict provider for tests, with the registration modes that no software provider demands.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use crate::info::Info;
use crate::library::library;
use crate::object::{Object, Parent};
use crate::{Domain, Endpoint, Offer, sys};

pub const PROVIDER_KEY: u64 = 0xfeed;
const KEY_SIZE: usize = 4;
const DESCRIPTOR: *mut c_void = ptr::without_provenance_mut(0xde5c);
const REFUSED: c_int = -libc::EINVAL;

thread_local! {
    static MODE: Cell<u64> = const { Cell::new(0) };
    /// The key that a region reveals once it is enabled.
    static KEY: Cell<u64> = const { Cell::new(0) };
    static CALLS: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
}

/// What this thread has asked of the provider since the last look.
pub fn take_calls() -> Vec<&'static str> {
    CALLS.take()
}

/// An endpoint of a provider that demands `mr_mode`.
pub fn endpoint(mr_mode: u64) -> Endpoint {
    MODE.set(mr_mode);
    CALLS.take();
    let info = Info::blank(library().unwrap()).unwrap();
    // SAFETY: a blank entry has all of its attribute structures.
    unsafe {
        (*(*info.raw()).domain_attr).mr_mode = mr_mode as _;
        (*(*info.raw()).domain_attr).mr_key_size = KEY_SIZE;
        (*(*info.raw()).ep_attr).max_msg_size = usize::MAX;
    }
    let fabric = sys::fid_fabric { fid: fid(sys::FI_CLASS_FABRIC), ..Default::default() };
    let fabric = own(fabric, Vec::new());
    let size = size_of::<sys::fi_ops_mr>();
    let mr = leak(sys::fi_ops_mr { size, reg: Some(register), ..Default::default() });
    let domain = sys::fid_domain { fid: fid(sys::FI_CLASS_DOMAIN), mr, ..Default::default() };
    let domain = own(domain, vec![fabric.clone()]);
    let size = size_of::<sys::fi_ops_msg>();
    let msg = leak(sys::fi_ops_msg { size, recv: Some(receive), ..Default::default() });
    let endpoint = sys::fid_ep { fid: fid(sys::FI_CLASS_EP), msg, ..Default::default() };
    let object = own(endpoint, vec![domain.clone()]);
    Endpoint {
        object,
        orders_writes: false,
        events: None,
        domain: Domain::from_parts(domain, fabric, Offer::new(info)),
    }
}

fn leak<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

fn own<T>(value: T, parents: Vec<Parent>) -> Arc<Object<T>> {
    // SAFETY: every caller's value starts with a `fid`.
    let object = unsafe {
        Object::open("stand-in", parents, |out| {
            *out = leak(value);
            0
        })
    };
    Arc::new(object.unwrap())
}

fn fid(class: u32) -> sys::fid {
    let ops = leak(sys::fi_ops {
        size: size_of::<sys::fi_ops>(),
        close: Some(close),
        bind: Some(bind),
        control: Some(control),
        ..Default::default()
    });
    sys::fid { fclass: class as usize, context: ptr::null_mut(), ops }
}

fn demands(bit: u64) -> bool {
    MODE.get() & bit != 0
}

fn record(call: &'static str) -> c_int {
    CALLS.with_borrow_mut(|calls| calls.push(call));
    0
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    // SAFETY: objects are leaked.
    record(match unsafe { (*fid).fclass } as u32 {
        sys::FI_CLASS_MR => "close region",
        sys::FI_CLASS_EP => "close endpoint",
        sys::FI_CLASS_DOMAIN => "close domain",
        _ => "close fabric",
    })
}

unsafe extern "C" fn bind(_region: *mut sys::fid, to: *mut sys::fid, flags: u64) -> c_int {
    // SAFETY: objects are leaked.
    let to_endpoint = unsafe { (*to).fclass } == sys::FI_CLASS_EP as usize;
    if to_endpoint && flags == 0 { record("bind") } else { REFUSED }
}

unsafe extern "C" fn control(region: *mut sys::fid, command: c_int, _: *mut c_void) -> c_int {
    if command != sys::FI_ENABLE as c_int {
        return REFUSED;
    }
    // SAFETY: only regions are enabled here, and they are leaked.
    unsafe { (*region.cast::<sys::fid_mr>()).key = KEY.get() };
    record("enable")
}

unsafe extern "C" fn register(
    _domain: *mut sys::fid,
    _start: *const c_void,
    _len: usize,
    _access: u64,
    offset: u64,
    wanted_key: u64,
    _flags: u64,
    out: *mut *mut sys::fid_mr,
    _context: *mut c_void,
) -> c_int {
    if offset != 0 || wanted_key >> (8 * KEY_SIZE) != 0 {
        return REFUSED;
    }
    KEY.set(if demands(sys::FI_MR_PROV_KEY) { PROVIDER_KEY } else { wanted_key });
    let key = if demands(sys::FI_MR_ENDPOINT) { u64::MAX } else { KEY.get() };
    // SAFETY: the caller passes room for the result.
    unsafe { *out = leak(sys::fid_mr { fid: fid(sys::FI_CLASS_MR), mem_desc: DESCRIPTOR, key }) };
    record("register")
}

unsafe extern "C" fn receive(
    _endpoint: *mut sys::fid_ep,
    _start: *mut c_void,
    _len: usize,
    descriptor: *mut c_void,
    _from: sys::fi_addr_t,
    context: *mut c_void,
) -> isize {
    if descriptor != DESCRIPTOR {
        return REFUSED as isize;
    }
    // SAFETY: under `FI_CONTEXT2` these bytes are the provider's.
    unsafe { context.cast::<sys::fi_context2>().write_bytes(0xff, 1) };
    0
}
