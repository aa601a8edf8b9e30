//! One of the devices that NCCL sees.

use std::collections::HashMap;
use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use antidote::{Mutex, MutexGuard};
use bytelane::Settings;
use bytelane_fabric::Limits;
use bytelane_fabric::platform::Demands;

use super::layout::Group;
use crate::error::Result;
use crate::link::{Connection, Handle, Listener, Port};

pub(crate) struct Properties {
    pub(crate) name: CString,
    pub(crate) pci_path: Option<CString>,
    /// With `port`, it tells NCCL which devices share a wire.
    pub(crate) guid: u64,
    pub(crate) port: u32,
    /// In Mbit/s.
    pub(crate) speed: u64,
    pub(crate) latency: Duration,
    pub(crate) limits: Limits,
}

impl Properties {
    /// Of one of the `copies` in which NCCL sees a group. They divide its speed.
    pub(super) fn new(
        group: &Group<'_>,
        (copy, copies): (usize, usize),
        latency: Duration,
    ) -> Self {
        let first = group.nics[0];
        // NCCL merges devices by name, with those that its own InfiniBand support has found too.
        let name = format!("bytelane-{}", group.name());
        let name = if copies == 1 { name } else { format!("{name}#{copy}") };
        let folder = first.pci.as_ref().map(|pci| Path::new("/sys/bus/pci/devices").join(pci));
        let folder = folder.and_then(|link| link.canonicalize().ok());
        Self {
            name: CString::new(name).expect("libfabric's names have no NUL"),
            pci_path: folder.and_then(|path| CString::new(path.into_os_string().into_vec()).ok()),
            guid: first.guid.unwrap_or(group.index as u64),
            port: first.port + copy as u32,
            speed: group.speed() / copies as u64,
            latency,
            limits: first.limits,
        }
    }
}

pub(crate) struct Device {
    pub(crate) properties: Properties,
    settings: Settings,
    demands: Demands,
    ports: Mutex<Ports>,
}

/// Each is open only while it is in use: a rank needs few of its host's devices, and NCCL before
/// 2.28 gives no other sign that it has finished.
#[derive(Default)]
struct Ports {
    main: Option<Arc<Port>>,
    /// Calls `main`, which would reach itself by copying and not through the NIC.
    twin: Option<Arc<Port>>,
    /// Keeps a port open between the tries of each `connect`.
    calling: HashMap<Handle, Arc<Port>>,
}

impl Device {
    pub(super) fn new(properties: Properties, settings: Settings, demands: Demands) -> Self {
        Self { properties, settings, demands, ports: Mutex::default() }
    }

    pub(crate) fn listen(&self) -> Result<(Listener, Handle)> {
        let port = self.open(&mut self.ports().main)?;
        Listener::open(port)
    }

    /// None if the call must be repeated.
    pub(crate) fn connect(&self, handle: &Handle) -> Result<Option<Connection>> {
        let (address, mut ports) = (handle.address()?, self.ports());
        let is_own = ports.main.as_ref().is_some_and(|port| port.is_at(&address));
        let port = self.open(if is_own { &mut ports.twin } else { &mut ports.main })?;
        let connection = Connection::open(&port, handle);
        match connection {
            Ok(None) => ports.calling.insert(*handle, port),
            _ => ports.calling.remove(handle),
        };
        connection
    }

    /// Polls the open ports that no other thread is at.
    pub(crate) fn try_poll(&self) {
        if let Ok(ports) = self.ports.try_lock() {
            ports.main.iter().chain(&ports.twin).for_each(|port| port.try_poll());
        }
    }

    /// A `connect` that is tried again after all starts afresh.
    pub(crate) fn forget_calls(&self) {
        self.ports().calling.clear();
    }

    pub(crate) fn close_idle_ports(&self) {
        let mut ports = self.ports();
        let Ports { main, twin, .. } = &mut *ports;
        let idle = [twin, main].map(|port| port.take_if(|port| Arc::strong_count(port) == 1));
        // Closing waits for the peers' goodbyes.
        drop(ports);
        drop(idle);
    }

    fn ports(&self) -> MutexGuard<'_, Ports> {
        self.ports.lock()
    }

    fn open(&self, port: &mut Option<Arc<Port>>) -> Result<Arc<Port>> {
        if let Some(port) = port {
            return Ok(port.clone());
        }
        Ok(port.insert(Arc::new(Port::open(self.settings.clone(), self.demands)?)).clone())
    }
}
