//! Where a job's devices are while nobody holds them.

use std::mem::{self, ManuallyDrop};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Device, State};
use crate::job::Roster;
use crate::{Address, Error, Result};

pub(crate) struct Garage(Mutex<Vec<Bay>>);

enum Bay {
    Unopened,
    Parked(Box<State>),
    InUse,
}

impl Garage {
    pub(crate) fn new(devices: u16) -> Self {
        Self(Mutex::new((0..devices).map(|_| Bay::Unopened).collect()))
    }

    pub(crate) fn take(self: &Arc<Self>, roster: &Arc<Roster>, index: u16) -> Result<Device> {
        Address::new(roster.engine.record(), index)?;
        let bay = &mut self.bays()[usize::from(index)];
        let state = match mem::replace(bay, Bay::InUse) {
            Bay::Parked(state) => state,
            Bay::Unopened => State::open(roster, index).inspect_err(|_| *bay = Bay::Unopened)?,
            Bay::InUse => return Err(Error::device_in_use(index)),
        };
        Ok(Device { state: ManuallyDrop::new(state), garage: self.clone() })
    }

    pub(super) fn park(&self, state: Box<State>) {
        let index = usize::from(state.raw.name().index);
        self.bays()[index] = Bay::Parked(state);
    }

    pub(crate) fn first_in_use(&self) -> Option<usize> {
        self.bays().iter().position(|bay| matches!(bay, Bay::InUse))
    }

    fn bays(&self) -> MutexGuard<'_, Vec<Bay>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
