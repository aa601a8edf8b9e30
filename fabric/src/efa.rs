//! The efa provider's options on an endpoint. The headers of 1.17 lack them.

use std::ffi::c_int;

use crate::error::outcome;
use crate::object::{Object, call};
use crate::platform::EfaOptions;
use crate::{Result, sys};

const LEVEL: c_int = sys::FI_OPT_ENDPOINT as c_int;
const FIRST_OPTION: c_int = -(0xefa << 16);
const EMULATED_WRITE: c_int = FIRST_OPTION + 2;
const WRITE_IN_ORDER_ALIGNED_128_BYTES: c_int = FIRST_OPTION + 6;

impl EfaOptions for Object<sys::fid_ep> {
    fn writes_natively(&self) -> Result<bool> {
        let (mut is_emulated, mut len) = (1_u8, 1);
        let value = (&raw mut is_emulated).cast();
        // SAFETY: the endpoint is open, and the value has that length.
        let status = unsafe {
            call!((*self.raw()).ops, getopt(self.fid(), LEVEL, EMULATED_WRITE, value, &mut len))
        };
        Ok(is_supported("fi_getopt", status)? && is_emulated == 0)
    }

    fn order_writes(&self) -> Result<bool> {
        let (option, on) = (WRITE_IN_ORDER_ALIGNED_128_BYTES, std::ptr::from_ref(&true).cast());
        // SAFETY: the endpoint is open, and the value has that length.
        let status = unsafe { call!((*self.raw()).ops, setopt(self.fid(), LEVEL, option, on, 1)) };
        is_supported("fi_setopt", status)
    }
}

/// The NIC may lack an option, and the library may not know it.
fn is_supported(call: &'static str, status: isize) -> Result<bool> {
    match outcome(status) {
        Ok(_) => Ok(true),
        Err(code) if [libc::EOPNOTSUPP, libc::ENOPROTOOPT].contains(&code.number()) => Ok(false),
        Err(code) => Err(code.during(call)),
    }
}
