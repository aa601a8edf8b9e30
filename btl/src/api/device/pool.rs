//! Where a job's devices are while nobody holds them.

use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use antidote::{Mutex, MutexGuard};

use super::{Device, State};
use crate::api::job::Roster;
use crate::{Address, Error, Result};

pub(crate) struct DevicePool(Mutex<Vec<Slot>>);

enum Slot {
    Unopened,
    Parked(Box<State>),
    InUse,
}

impl DevicePool {
    pub(crate) fn new(devices: u16) -> Self {
        Self(Mutex::new((0..devices).map(|_| Slot::Unopened).collect()))
    }

    pub(crate) fn take(self: &Arc<Self>, roster: &Arc<Roster>, index: u16) -> Result<Device> {
        Address::new(roster.engine.record(), index)?;
        let slot = &mut self.slots()[usize::from(index)];
        let state = match mem::replace(slot, Slot::InUse) {
            Slot::Parked(state) => state,
            Slot::Unopened => State::open(roster, index).inspect_err(|_| *slot = Slot::Unopened)?,
            Slot::InUse => return Err(Error::device_in_use(index)),
        };
        Ok(Device { state: ManuallyDrop::new(state), device_pool: self.clone() })
    }

    pub(super) fn park(&self, state: Box<State>) {
        let index = usize::from(state.raw.name().index);
        self.slots()[index] = Slot::Parked(state);
    }

    pub(crate) fn first_in_use(&self) -> Option<usize> {
        self.slots().iter().position(|slot| matches!(slot, Slot::InUse))
    }

    fn slots(&self) -> MutexGuard<'_, Vec<Slot>> {
        self.0.lock()
    }
}
