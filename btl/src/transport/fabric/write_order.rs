//! Keeps for puts the order that a NIC gives its writes: each aligned 128 bytes land in order.

use super::network::Network;
use crate::Result;
use crate::transport::Remote;

/// No stripe ends inside one of these.
pub(super) const ORDERED_UNIT: usize = 128;

impl Network {
    pub(crate) fn orders_writes(&self) -> bool {
        self.open_ports().all(|port| port.lock().rails.iter().all(|it| it.endpoint.orders_writes()))
    }

    /// Registers a region with the open ports' NICs, which would otherwise wait for its first use.
    pub(crate) fn pin(&self, start: Remote) -> Result<()> {
        let mut registration = self.open_ports().filter_map(|port| {
            let mut port = port.lock();
            // Copying is then the way for all host memory, and no failure.
            let is_copied = port.rails[0].endpoint.domain().may_keep_registrations();
            (start.key.is_gpu() || !is_copied).then(|| port.pin_region((start, 0), None))?
        });
        registration.try_for_each(|pinned| pinned.map(drop))
    }
}
