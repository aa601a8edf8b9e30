//! Waiting for the other ranks at the end, without keeping any of them from getting there.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::Job;
use crate::Result;
use crate::error::Doing;

const SWEEP_EVERY: Duration = Duration::from_millis(2);

impl Job {
    /// Device 0 does the waiting. A peer may be blocked in a send to any other, so a thread empties
    /// those meanwhile.
    pub(super) fn wait_for_all_to_leave(&self) -> Result<()> {
        thread::scope(|threads| {
            let (_waiting, over) = mpsc::channel::<()>();
            let sweep = move || {
                while over.recv_timeout(SWEEP_EVERY) == Err(RecvTimeoutError::Timeout) {
                    self.discard_messages_beyond_device_0();
                }
            };
            if self.devices() > 1 {
                thread::Builder::new().spawn_scoped(threads, sweep).doing("start a thread")?;
            }
            self.device(0)?.wait_for_all_to_leave()
        })
    }

    /// A peer's end, or a message that is lost, matters to nobody now.
    fn discard_messages_beyond_device_0(&self) {
        let open = (1..self.devices()).filter(|&index| self.roster.engine.is_open(index));
        for mut device in open.flat_map(|index| self.device(index)) {
            _ = device.try_recv_batch(usize::MAX, |_| {});
        }
    }
}
