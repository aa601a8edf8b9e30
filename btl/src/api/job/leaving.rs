//! Waiting for the other ranks at the end, without keeping any of them from getting there.

use std::panic;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use bytelane_modex::spawn_background;

use super::{Job, Roster};
use crate::Result;
use crate::api::device::DevicePool;
use crate::base::error::Doing;

const SWEEP_EVERY: Duration = Duration::from_millis(2);

impl Job {
    /// Device 0 does the waiting. A peer may be blocked in a send to any other, so a thread empties
    /// those meanwhile.
    pub(super) fn wait_for_all_to_leave(&self) -> Result<()> {
        let wait = || self.device(0)?.wait_for_all_to_leave();
        if self.devices() == 1 {
            return wait();
        }
        let (waiting, over) = mpsc::channel::<()>();
        let (roster, device_pool) = (self.roster.clone(), self.device_pool.clone());
        let sweep = move || {
            while over.recv_timeout(SWEEP_EVERY) == Err(RecvTimeoutError::Timeout) {
                discard_messages_beyond_device_0(&roster, &device_pool);
            }
        };
        let sweeper = spawn_background("bytelane-leave", sweep).doing("start a thread")?;
        let waited = wait();
        drop(waiting);
        sweeper.join().unwrap_or_else(|failure| panic::resume_unwind(failure));
        waited
    }
}

/// A peer's end, or a message that is lost, matters to nobody now.
fn discard_messages_beyond_device_0(roster: &Arc<Roster>, device_pool: &Arc<DevicePool>) {
    let open = (1..roster.engine.record().devices).filter(|&index| roster.engine.is_open(index));
    for mut device in open.flat_map(|index| device_pool.take(roster, index)) {
        device.discard_messages();
    }
}
