//! Asks libfabric which providers can serve.

use std::ffi::CString;
use std::net::IpAddr;
use std::ptr;

use crate::error::outcome;
use crate::info::Info;
use crate::library::library;
use crate::{Code, Error, Offer, Result, sys};

// Exactly what this crate implements: a missing bit hides providers, and a spare one may be taken up.
// `FI_ASYNC_IOV` concerns only vectors of several buffers, and none is ever posted.
const MODES: u64 = sys::FI_CONTEXT | sys::FI_CONTEXT2 | sys::FI_ASYNC_IOV;
const REGISTRATION_MODES: u64 = sys::FI_MR_LOCAL
    | sys::FI_MR_VIRT_ADDR
    | sys::FI_MR_ALLOCATED
    | sys::FI_MR_PROV_KEY
    | sys::FI_MR_ENDPOINT
    | sys::FI_MR_HMEM;

/// A search for reliable-datagram endpoints that have ordered messages and RMA.
///
/// Progress is manual: transfers advance while both ends read their completion queues.
#[derive(Clone, Debug, Default)]
pub struct Query {
    provider: Option<String>,
    source: Option<IpAddr>,
    /// Beyond messages and RMA.
    capabilities: u64,
}

impl Query {
    /// Matches every provider that `FI_PROVIDER` allows, on every interface.
    pub fn new() -> Self {
        Self::default()
    }

    /// Matches only this provider, alone or under a utility layer: `tcp` also finds `tcp;ofi_rxm`.
    #[must_use]
    pub fn provider(self, name: &str) -> Self {
        Self { provider: Some(name.into()), ..self }
    }

    /// Matches only endpoints that bind to this local address.
    #[must_use]
    pub fn source(self, address: IpAddr) -> Self {
        Self { source: Some(address), ..self }
    }

    /// Matches only providers that claim atomics. Check the claim with
    /// [`Endpoint::supports`](crate::Endpoint::supports).
    #[must_use]
    pub fn atomics(self) -> Self {
        Self { capabilities: self.capabilities | sys::FI_ATOMIC, ..self }
    }

    /// Says that the provider need not look after peers on this host. It hides loopback.
    #[must_use]
    pub(crate) fn remote_peers(self) -> Self {
        Self { capabilities: self.capabilities | sys::FI_REMOTE_COMM, ..self }
    }

    /// Matches only providers that reach GPU memory. Opening one may start CUDA.
    #[must_use]
    pub(crate) fn gpu_memory(self) -> Self {
        Self { capabilities: self.capabilities | sys::FI_HMEM, ..self }
    }

    /// What matches, in libfabric's order of preference; perhaps nothing. Loads the library.
    pub fn offers(&self) -> Result<Vec<Offer>> {
        let hints = self.hints()?;
        let library = hints.library;
        let source = self.source.map(|address| format!("{address}\0"));
        let (node, flags) = match &source {
            Some(text) => (text.as_ptr().cast(), sys::FI_SOURCE | sys::FI_NUMERICHOST),
            None => (ptr::null(), 0),
        };
        let api = if self.capabilities & sys::FI_HMEM == 0 { library.api } else { library.gpu_api };
        let mut list = ptr::null_mut();
        // SAFETY: the node is terminated or null, and the hints are the library's own.
        let status =
            unsafe { (library.getinfo)(api, node, ptr::null(), flags, hints.raw(), &mut list) };
        match outcome(status as isize) {
            Ok(_) => {
                // SAFETY: success hands the list over.
                let list = unsafe { Info::adopt(library, list) };
                Ok(list.entries()?.into_iter().map(Offer::new).collect())
            }
            Err(Code::NO_DATA) => Ok(Vec::new()),
            Err(code) => Err(code.during("fi_getinfo")),
        }
    }

    fn hints(&self) -> Result<Info> {
        let provider = self.provider.as_deref().map(CString::new).transpose();
        let provider = provider.map_err(|_| Error::Invalid("a provider's name contains NUL"))?;
        let hints = Info::blank(library()?)?;
        let raw = hints.raw();
        // SAFETY: a blank entry has all of its attribute structures, and nothing shares it.
        // The library frees the name, which therefore comes from malloc.
        unsafe {
            (*raw).caps = sys::FI_MSG | sys::FI_RMA | self.capabilities;
            (*raw).mode = MODES;
            (*(*raw).ep_attr).type_ = sys::FI_EP_RDM;
            // Without it, opx reports no read and no atomic.
            (*(*raw).tx_attr).op_flags = sys::FI_COMPLETION;
            (*(*raw).tx_attr).msg_order = sys::FI_ORDER_SAS;
            (*(*raw).rx_attr).msg_order = sys::FI_ORDER_SAS;
            let domain = (*raw).domain_attr;
            (*domain).mr_mode = REGISTRATION_MODES as _;
            (*domain).threading = sys::FI_THREAD_SAFE;
            (*domain).resource_mgmt = sys::FI_RM_ENABLED;
            (*domain).av_type = sys::FI_AV_TABLE;
            let progress = domain.byte_add(sys::DATA_PROGRESS_OFFSET as usize);
            progress.cast::<sys::fi_progress>().write(sys::FI_PROGRESS_MANUAL);
            if let Some(provider) = provider {
                let name = libc::strdup(provider.as_ptr());
                if name.is_null() {
                    return Err(Code::NO_MEMORY.during("strdup"));
                }
                (*(*raw).fabric_attr).prov_name = name;
            }
        }
        Ok(hints)
    }
}
