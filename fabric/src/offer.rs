//! One way to open an endpoint, as libfabric describes it.

use std::ffi::{CStr, c_char};
use std::net::IpAddr;
use std::slice;
use std::sync::Arc;

use crate::info::Info;
use crate::platform::Demands;
use crate::provider::{Cache, Connections};
use crate::{Code, Error, Result, provider, socket_name, sys};

/// A provider on one interface, found by a [`Query`](crate::Query).
#[derive(Clone, Debug)]
pub struct Offer {
    pub(crate) info: Arc<Info>,
    pub(crate) mr_mode: u64,
    pub(crate) demands: Demands,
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
    /// Whether every posted buffer must come from a [`Region`](crate::Region). That holds too where
    /// the provider would otherwise register it for each operation.
    pub needs_local_registration: bool,
    /// Whether a region may span memory that is not mapped, and has a key of 64 bits that the caller
    /// chooses. One region can then serve for the whole address space, and never goes stale.
    pub registers_address_space: bool,
    /// Whether the provider claims atomics, truthfully or not.
    pub claims_atomics: bool,
    /// How many endpoints, each with a completion queue, the NIC can give all processes together;
    /// `usize::MAX` where they are made in software.
    pub contexts: usize,
    /// Whether it claims atomics and carries them out with the target CPU's atomic instructions,
    /// which makes them atomic against the target's local ranks too.
    pub has_cpu_atomics: bool,
    /// Whether a write's completion proves that its bytes are visible. If not, only a read that
    /// follows it does.
    pub confirms_delivery: bool,
    /// Whether the NIC reads and writes registered [`GpuMemory`](crate::GpuMemory).
    pub reaches_gpu_memory: bool,
    /// Whether that can be given as a dma-buf, which needs no kernel module.
    pub takes_dma_buf: bool,
    /// Whether regions are bound to an endpoint, which then stays open as long as they do.
    pub binds_regions: bool,
    /// What joins two endpoints.
    pub connections: Connections,
}

impl Offer {
    /// `info` is an entry that `fi_getinfo` returned.
    pub(crate) fn new(info: Info) -> Self {
        let raw = info.raw();
        // SAFETY: such an entry has every attribute structure. Its names are terminated or null,
        // and its source address is null or of the stated length.
        unsafe {
            let mr_mode = spelled_out((*(*raw).domain_attr).mr_mode as u64);
            let source = (*raw).src_addr.cast::<u8>();
            let provider = text((*(*raw).fabric_attr).prov_name);
            let claims_atomics = (*raw).caps & sys::FI_ATOMIC != 0;
            // Software would copy through CUDA's default stream, which waits for the program's kernels.
            let reaches_gpu_memory =
                (*raw).caps & sys::FI_HMEM != 0 && !provider::is_software(&provider);
            let counts = [(*(*raw).domain_attr).ep_cnt, (*(*raw).domain_attr).cq_cnt];
            Self {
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
                    needs_local_registration: mr_mode & sys::FI_MR_LOCAL != 0
                        || provider::cache(&provider) == Cache::Monitored,
                    // opx demands no mode either, but may pin a region, and then refuses this one.
                    registers_address_space: provider::is_software(&provider)
                        && mr_mode & !sys::FI_MR_VIRT_ADDR == 0
                        && (*(*raw).domain_attr).mr_key_size >= size_of::<u64>(),
                    claims_atomics,
                    contexts: provider::contexts(&provider, counts),
                    has_cpu_atomics: claims_atomics && provider::has_cpu_atomics(&provider),
                    confirms_delivery: provider::confirms_delivery(&provider),
                    reaches_gpu_memory,
                    binds_regions: mr_mode & sys::FI_MR_ENDPOINT != 0,
                    connections: provider::connections(&provider),
                    takes_dma_buf: reaches_gpu_memory
                        && provider::takes_dma_buf(&provider, info.library.version),
                },
                provider,
                mr_mode,
                demands: Demands::default(),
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
        let formats = [sys::FI_SOCKADDR, sys::FI_SOCKADDR_IN, sys::FI_SOCKADDR_IN6];
        let address = socket_name::parse(&self.address)?;
        formats.contains(&self.address_format).then_some(address.ip())
    }

    /// Its sizes and demands.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Whether it offers GPU memory even where it would have to copy that through CUDA.
    pub(crate) fn may_copy_gpu_memory(&self) -> bool {
        self.limits.reaches_gpu_memory && provider::may_call_cuda(&self.provider)
    }

    /// The link's speed in Mbit/s, if the provider knows it.
    pub(crate) fn speed(&self) -> Option<u64> {
        // SAFETY: each pointer is null or belongs to the entry.
        let link = unsafe { (*self.info.raw()).nic.as_ref()?.link_attr.as_ref()? };
        Some(link.speed as u64 / 1_000_000).filter(|&speed| speed > 0)
    }

    /// The NIC's address, such as `0000:4f:00.0`, if the provider knows it.
    pub(crate) fn pci(&self) -> Option<String> {
        // SAFETY: each pointer is null or belongs to the entry, and the union has one member.
        let (bus_type, pci) = unsafe {
            let bus = (*self.info.raw()).nic.as_ref()?.bus_attr.as_ref()?;
            (bus.bus_type, bus.attr.pci)
        };
        let sys::fi_pci_attr { domain_id, bus_id, device_id, function_id } = pci;
        (bus_type == sys::FI_BUS_PCI)
            .then(|| format!("{domain_id:04x}:{bus_id:02x}:{device_id:02x}.{function_id:x}"))
    }

    /// A copy whose endpoints listen at this port. It must have an [`ip`](Self::ip).
    pub fn with_port(&self, port: u16) -> Result<Self> {
        self.ip().ok_or(Error::Invalid("only an offer with an IP address has a port"))?;
        let info = self.info.entries()?.remove(0);
        // SAFETY: nothing shares the copy. In both families, the port follows the two bytes of that.
        unsafe { (*info.raw()).src_addr.cast::<[u8; 2]>().add(1).write(port.to_be_bytes()) };
        Ok(Self { demands: self.demands, ..Self::new(info) })
    }

    /// A copy whose domains, and so their endpoints, have this authorization key.
    pub(crate) fn with_auth_key(&self, key: &[u8]) -> Result<Self> {
        let info = self.info.entries()?.remove(0);
        // SAFETY: nothing shares the copy. The library frees its key, which is thus from malloc.
        unsafe {
            let copy = libc::malloc(key.len()).cast::<u8>();
            if copy.is_null() {
                return Err(Code::NO_MEMORY.during("malloc"));
            }
            copy.copy_from(key.as_ptr(), key.len());
            let domain = (*info.raw()).domain_attr;
            libc::free((*domain).auth_key.cast());
            (*domain).auth_key = copy;
            (*domain).auth_key_size = key.len();
        }
        Ok(Self::new(info))
    }
}

/// Some builds of opx answer with `FI_MR_BASIC`, an old name for three modes that 2.x no longer has.
fn spelled_out(mr_mode: u64) -> u64 {
    const BASIC: u64 = 1;
    let parts = sys::FI_MR_VIRT_ADDR | sys::FI_MR_ALLOCATED | sys::FI_MR_PROV_KEY;
    if mr_mode == BASIC { parts } else { mr_mode }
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
