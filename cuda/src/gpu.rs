//! The GPUs that the process can see.

use std::ffi::c_int;

use crate::sys::{self, Device, Driver};
use crate::{Result, library};

/// Loads and starts CUDA, without creating a context. Call it only when the user asks for a GPU.
pub fn initialize() -> Result<()> {
    // SAFETY: this may be called at any time, and again.
    unsafe { library::load()?.cuInit(0) }
}

/// A GPU. Asking about one creates no context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    pub(crate) driver: &'static Driver,
    pub(crate) device: Device,
}

impl Gpu {
    /// The visible GPUs by ordinal, or none if the process has not started CUDA.
    pub fn visible() -> Vec<Self> {
        let Some(driver) = library::loaded() else { return Vec::new() };
        (0..count(driver).unwrap_or(0)).map(|device| Self { driver, device }).collect()
    }

    /// Its number in this process, which depends on `CUDA_VISIBLE_DEVICES`.
    pub fn ordinal(self) -> usize {
        self.device as usize
    }

    /// Its PCI address as Linux writes it, such as `0000:5e:00.0`.
    pub fn pci_bus_id(self) -> Result<String> {
        let mut text = [0u8; 32];
        let len = text.len() as c_int;
        // SAFETY: the driver writes at most `len` bytes.
        unsafe { self.driver.cuDeviceGetPCIBusId(text.as_mut_ptr().cast(), len, self.device) }?;
        Ok(String::from_utf8_lossy(&text).trim_end_matches('\0').to_ascii_lowercase())
    }

    /// Whether a NIC can reach its memory through GPUDirect RDMA.
    pub fn supports_rdma(self) -> bool {
        self.attribute(sys::DEVICE_HAS_RDMA) != 0
    }

    /// Whether its memory can be exported as a [`DmaBuf`](crate::DmaBuf).
    pub fn supports_dma_buf(self) -> bool {
        self.attribute(sys::DEVICE_HAS_DMA_BUF) != 0
    }

    /// Zero if the driver is too old to know the attribute.
    pub(crate) fn attribute(self, attribute: c_int) -> c_int {
        let mut value = 0;
        // SAFETY: every attribute is an `int`.
        let asked = unsafe { self.driver.cuDeviceGetAttribute(&mut value, attribute, self.device) };
        asked.map_or(0, |()| value)
    }
}

/// Fails unless CUDA is running.
pub(crate) fn count(driver: &Driver) -> Result<Device> {
    let mut count = 0;
    // SAFETY: this writes only the count.
    unsafe { driver.cuDeviceGetCount(&mut count) }?;
    Ok(count)
}
