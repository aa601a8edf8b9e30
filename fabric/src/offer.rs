//! One way to open an endpoint, as libfabric describes it.

use std::ffi::{CStr, c_char};
use std::net::IpAddr;
use std::slice;
use std::sync::Arc;

use crate::info::Info;
use crate::sys;

/// A provider on one interface, found by a [`Query`](crate::Query).
#[derive(Clone, Debug)]
pub struct Offer {
    pub(crate) info: Arc<Info>,
    pub(crate) mr_mode: u64,
    provider: String,
    domain: String,
    address_format: u32,
    address: Vec<u8>,
    limits: Limits,
}

/// What an [`Offer`]'s endpoints can do, and what they demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The most bytes in one inject; may be 0.
    pub max_inject: usize,
    /// The most bytes in one send, write or read.
    pub max_transfer: usize,
    /// How many sends, writes, reads and atomics may be outstanding.
    pub transmit_depth: usize,
    /// How many receives may be posted.
    pub receive_depth: usize,
    /// The size of a region's key, in bytes.
    pub key_size: usize,
    /// Whether every posted buffer must come from a [`Region`](crate::Region).
    pub needs_local_registration: bool,
    /// Whether the provider claims atomics, truthfully or not.
    pub claims_atomics: bool,
}

impl Offer {
    /// `info` is an entry that `fi_getinfo` returned.
    pub(crate) fn new(info: Info) -> Self {
        let raw = info.raw();
        // SAFETY: such an entry has every attribute structure. Its names are terminated or null,
        // and its source address is null or of the stated length.
        unsafe {
            let mr_mode = (*(*raw).domain_attr).mr_mode as u64;
            let source = (*raw).src_addr.cast::<u8>();
            Self {
                provider: text((*(*raw).fabric_attr).prov_name),
                domain: text((*(*raw).domain_attr).name),
                address_format: (*raw).addr_format,
                address: if source.is_null() {
                    Vec::new()
                } else {
                    slice::from_raw_parts(source, (*raw).src_addrlen).to_vec()
                },
                limits: Limits {
                    max_inject: (*(*raw).tx_attr).inject_size,
                    max_transfer: (*(*raw).ep_attr).max_msg_size,
                    transmit_depth: (*(*raw).tx_attr).size,
                    receive_depth: (*(*raw).rx_attr).size,
                    key_size: (*(*raw).domain_attr).mr_key_size,
                    needs_local_registration: mr_mode & sys::FI_MR_LOCAL != 0,
                    claims_atomics: (*raw).caps & sys::FI_ATOMIC != 0,
                },
                mr_mode,
                info: Arc::new(info),
            }
        }
    }

    /// The provider with its layers, such as `verbs;ofi_rxm`. Peers must agree on it.
    pub fn provider(&self) -> &str {
        &self.provider
    }

    /// The interface or device, such as `eth0` or `mlx5_0`.
    pub fn domain(&self) -> &str {
        &self.domain
    }

    /// libfabric's number for the format of addresses. Peers must agree on it.
    pub fn address_format(&self) -> u32 {
        self.address_format
    }

    /// The local address in that format; empty if the provider chooses it later.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// The local address, if it is an IP address.
    pub fn ip(&self) -> Option<IpAddr> {
        if ![sys::FI_SOCKADDR, sys::FI_SOCKADDR_IN, sys::FI_SOCKADDR_IN6]
            .contains(&self.address_format)
        {
            return None;
        }
        match u16::from_ne_bytes(*self.address.first_chunk()?).into() {
            libc::AF_INET => Some((*self.address.get(4..)?.first_chunk::<4>()?).into()),
            libc::AF_INET6 => Some((*self.address.get(8..)?.first_chunk::<16>()?).into()),
            _ => None,
        }
    }

    /// Its sizes and demands.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }
}

/// # Safety
/// `name` must be terminated or null.
unsafe fn text(name: *const c_char) -> String {
    if name.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for the string.
    unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned()
}
