//! Makes tokens, asking the driver once per allocation.

use std::collections::BTreeMap;
use std::ffi::c_uint;

use antidote::Mutex;

use super::{Exporter, IpcToken};
use crate::sys::{self, Address, IpcHandle};
use crate::{Allocation, Error, Location, Result};

const MOST_REMEMBERED: usize = 4096;

/// The token of each allocation's base, by buffer id. Ids never repeat, so none can mislead.
static EXPORTED: Mutex<BTreeMap<u64, IpcToken>> = Mutex::new(BTreeMap::new());

impl IpcToken {
    /// Exports the device memory at `pointer`. That exposes its whole allocation to whoever has the token.
    ///
    /// [`Error::NotDeviceMemory`] and [`Error::NotIpcCapable`] are about this memory alone. After any
    /// error, the bytes can still be staged through the host.
    pub fn export(pointer: *const u8) -> Result<Self> {
        let allocation = Location::of(pointer)?.on_device()?;
        let remembered = EXPORTED.lock().get(&allocation.buffer_id()).copied();
        let whole = remembered.map_or_else(|| export_whole(&allocation, pointer.addr()), Ok)?;
        Ok(Self { offset: pointer.addr() - whole.base, ..whole })
    }
}

fn export_whole(allocation: &Allocation, address: Address) -> Result<IpcToken> {
    let (mut base, mut size, mut handle) = (0, 0, IpcHandle([0; 64]));
    // SAFETY: each call writes only its results, which have the types that it expects.
    allocation.context()?.run(|driver| unsafe {
        let mut capable: c_uint = 0;
        driver.cuPointerGetAttribute(
            (&raw mut capable).cast(),
            sys::POINTER_IS_IPC_CAPABLE,
            address,
        )?;
        if capable == 0 {
            return Err(Error::NotIpcCapable);
        }
        driver.cuMemGetAddressRange_v2(&mut base, &mut size, address)?;
        driver.cuIpcGetMemHandle(&mut handle, base)
    })?;
    // Another process can overtake the program's copies just as a NIC can.
    allocation.prepare_for_rdma()?;

    let (exporter, buffer_id) = (Exporter::this_process(), allocation.buffer_id());
    let token = IpcToken { handle: handle.0, exporter, buffer_id, base, size, offset: 0 };
    let mut exported = EXPORTED.lock();
    if exported.len() == MOST_REMEMBERED {
        exported.pop_first();
    }
    exported.insert(buffer_id, token);
    Ok(token)
}
