//! Notices a reset under a driver for CUDA 11, which gives a context no id.

use std::collections::BTreeMap;

use antidote::Mutex;

use crate::Context;
use crate::location::buffer_id;
use crate::sys::{Address, Driver, Handle};

/// A byte that is allocated in a context, and freed only by its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Witness {
    address: Address,
    buffer_id: u64,
}

impl Witness {
    /// That of the context with this handle, which gets a new one after each reset.
    pub fn of(handle: Handle, context: Context) -> Option<Self> {
        static ALL: Mutex<BTreeMap<Handle, Witness>> = Mutex::new(BTreeMap::new());
        let driver = context.gpu().driver;
        let mut all = ALL.lock();
        if !all.get(&handle).is_some_and(|witness| witness.is_alive(driver)) {
            // SAFETY: this writes only the address.
            let address =
                context.fetch(|driver, new| unsafe { driver.cuMemAlloc_v2(new, 1) }).ok()?;
            all.insert(handle, Self { address, buffer_id: buffer_id(driver, address)? });
        }
        all.get(&handle).copied()
    }

    pub fn is_alive(self, driver: &Driver) -> bool {
        buffer_id(driver, self.address) == Some(self.buffer_id)
    }
}
