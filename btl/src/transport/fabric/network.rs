//! A process's presence on the network: its choice of NICs, and its ports.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{mem, thread};

use antidote::Mutex;
use bytelane_cuda::Gpu;
use bytelane_fabric::platform::Demands;
use bytelane_fabric::{Choice, Connections, Credentials, MAX_NICS, Nic, Offer, Wishes, tcp};
use bytelane_modex::{Cookie, ProcessName, Record, TransportAddress};

use super::findings::Findings;
use super::heartbeat::Heartbeat;
use super::offers::Budget;
use super::port::{Port, SharedPort};
use super::rail::Rail;
use super::wire::{Handshake, MAX_FRAME};
use super::{Fabric, NAME, SIDE_CHANNEL, SideChannel, handshake};
use crate::base::stalls::StallReporter;
use crate::memory::regions::{Exporter, Regions};
use crate::settings::Values;
use crate::sys::Doorbell;
use crate::transport::{Key, Remote};
use crate::{Error, Result, Settings};

/// What every port of a process knows.
pub(super) struct Process {
    pub(super) name: ProcessName,
    pub(super) cookie: Cookie,
    pub(super) choice: Choice,
    pub(super) regions: Arc<Regions>,
    pub(super) budget: Budget,
    /// Where its TCP endpoints may listen, if not anywhere.
    pub(super) ports: Option<RangeInclusive<u16>>,
    pub(super) findings: Mutex<Findings>,
    handshakes: Mutex<Vec<Handshake>>,
    service: Arc<Doorbell>,
}

impl Process {
    pub(super) fn connections(&self) -> Connections {
        self.choice.offers()[0].limits().connections
    }

    pub(super) fn announce(&self, handshake: Handshake) {
        self.handshakes.lock().push(handshake);
        self.service.ring();
    }
}

fn wishes(settings: &Values) -> Result<Wishes> {
    if settings.fabric == Some(false) {
        return Err(Error::Setting("the fabric setting is off".into()));
    }
    let mut wishes = Wishes::default();
    wishes.providers = settings.providers.clone();
    match settings.has_tcp_interfaces {
        true => wishes.tcp_interfaces = settings.interfaces.clone(),
        false => wishes.interfaces = settings.interfaces.clone(),
    }
    wishes.nearest = super::affinity::nics(settings);
    wishes.credentials = Credentials::from_env()?;
    wishes.least_message = MAX_FRAME;
    // Asking makes some providers create a CUDA context.
    wishes.gpu_memory = settings.gpu_direct.unwrap_or_else(|| !Gpu::visible().is_empty());
    Ok(wishes)
}

/// Every NIC that an engine with these settings could open, where it opens only the best few.
/// It loads libfabric, and opens nothing.
pub fn usable_nics(settings: &Settings) -> Result<Vec<Nic>> {
    Ok(Nic::survey(&wishes(&settings.values)?)?)
}

/// The provider and NICs that an engine with these settings would open, as in `net on eth0 + eth1`.
/// It loads libfabric, and opens nothing.
pub fn describe_network(settings: &Settings) -> Result<String> {
    let choice = Choice::make(&wishes(&settings.values)?)?;
    let mut named = HashSet::new();
    let nics =
        Vec::from_iter(choice.offers().iter().map(Offer::domain).filter(|&it| named.insert(it)));
    Ok(format!("{} on {}", choice.offers()[0].provider(), nics.join(" + ")))
}

pub(crate) struct Network {
    /// The process's record, with the address of the first port.
    pub(crate) record: Record,
    process: Arc<Process>,
    /// Each opens with the first of its devices.
    ports: Box<[OnceLock<SharedPort>]>,
    heartbeat: Mutex<Heartbeat>,
    stalls: Arc<StallReporter>,
}

impl Network {
    /// Loads libfabric. `service` is rung when there are [handshakes](Self::take_handshakes).
    pub(crate) fn start(
        record: &Record,
        (settings, demands): (&Values, Demands),
        local_ranks: u32,
        regions: Arc<Regions>,
        service: Arc<Doorbell>,
        stalls: Arc<StallReporter>,
    ) -> Result<Self> {
        let mut wishes = wishes(settings)?;
        wishes.demands = demands;
        let choice = Choice::make(&wishes)?;
        let offered = choice.offers().iter().map(|offer| offer.limits().contexts).min();
        let contexts = settings.nic_contexts.or(offered).unwrap_or(1);
        let is_tcp = choice.offers()[0].limits().connections == Connections::Tcp;
        let most = match settings.ports {
            // A range that was chosen for Open MPI has one port for each rank.
            Some(_) if is_tcp => 1,
            // Further addresses must not multiply a rank's descriptors.
            _ => usize::from(record.devices) * MAX_NICS / choice.offers().len().max(MAX_NICS),
        };
        let ports = (contexts / local_ranks.max(1) as usize).min(most).max(1);

        let process = Process {
            name: record.name,
            cookie: record.cookie,
            choice,
            regions,
            budget: Budget::new(),
            ports: settings.ports.clone(),
            findings: Mutex::default(),
            handshakes: Mutex::default(),
            service,
        };
        let mut network = Self {
            record: record.clone(),
            process: Arc::new(process),
            ports: (0..ports).map(|_| OnceLock::new()).collect(),
            heartbeat: Mutex::new(Heartbeat::new(settings.peer_timeout)),
            stalls,
        };
        let names: Vec<_> =
            network.port(0)?.lock().rails.iter().map(|rail| rail.name.clone()).collect();
        let bytes = network.process.choice.card(&names)?;
        network.record.addresses.push(TransportAddress { transport: NAME.into(), bytes });
        Ok(network)
    }

    fn port(&self, device: u16) -> Result<&SharedPort> {
        let cell = &self.ports[usize::from(device) % self.ports.len()];
        if cell.get().is_none() {
            _ = cell.set(SharedPort::open(self.process.clone())?);
        }
        Ok(cell.get().expect("just opened"))
    }

    pub(super) fn open_ports(&self) -> impl Iterator<Item = &SharedPort> {
        self.ports.iter().filter_map(OnceLock::get)
    }

    /// A device's transport.
    pub(crate) fn attach(&self, device: u16) -> Result<Fabric> {
        Fabric::new(self.port(device)?.clone(), device)
    }

    /// There must be only one.
    pub(crate) fn open_side_channel(&self) -> Result<SideChannel> {
        Fabric::new(self.port(0)?.clone(), SIDE_CHANNEL).map(SideChannel::new)
    }

    /// The handshakes that have come since the last call, each with the right cookie.
    pub(crate) fn take_handshakes(&self) -> Vec<Handshake> {
        let handshakes = mem::take(&mut *self.process.handshakes.lock());
        if !handshakes.is_empty() && self.process.connections() == Connections::Tcp {
            tcp::close_on_exec();
        }
        handshakes
    }

    /// Refuses a handshake for a device that cannot be opened.
    pub(crate) fn reject(&self, handshake: &Handshake) {
        self.open_ports()
            .next()
            .inspect(|port| handshake::reject(&mut port.lock().rails, handshake));
    }

    /// Whether the NICs write each aligned 128 bytes of a put in order.
    pub(crate) fn orders_writes(&self) -> bool {
        self.open_ports().all(|port| port.lock().rails.iter().all(|it| it.endpoint.orders_writes()))
    }

    /// Registers a region with the open ports' NICs, which would otherwise wait for its first use.
    pub(crate) fn pin(&self, start: Remote) -> Result<()> {
        let mut pins = self.open_ports().filter_map(|port| {
            let Port { rails, exports, .. } = &mut *port.lock();
            // Copying is then the way for all host memory, and no failure.
            let is_copied = rails[0].endpoint.domain().may_keep_registrations();
            (start.key.is_gpu() || !is_copied)
                .then(|| exports.register_region(rails, (start, 0), None))?
        });
        pins.try_for_each(|pinned| pinned.map(drop))
    }

    /// Looks at the links if it is time to, and returns when it next will be.
    pub(crate) fn heartbeat(&self) -> Instant {
        // Another thread is at it.
        let Ok(mut beat) = self.heartbeat.try_lock() else {
            return Instant::now() + Duration::from_millis(20);
        };
        beat.tick(self.process.connections(), self.open_ports())
    }

    /// Disconnects once all that was sent has left, and closes the endpoints.
    pub(crate) fn leave(&self) {
        self.drive(|port| port.lock().disconnect_all());
        let mut addresses = Vec::new();
        for mut port in self.open_ports().map(SharedPort::lock) {
            addresses.extend(port.rails.iter().filter_map(Rail::socket));
            port.close();
        }
        tcp::reset_accepted(&addresses);
    }

    /// Waits until the peers have all that was sent.
    pub(super) fn flush(&self) {
        self.drive(|port| port.lock_briefly().is_none_or(|mut port| port.flush()));
    }

    /// Repeats `step` on every port until it is true of them all. It may wait for peers, since the
    /// heartbeat ends the links of those that are dead or cut off.
    fn drive(&self, step: impl Fn(&SharedPort) -> bool) {
        let (start, mut notice) = (Instant::now(), self.stalls.limit());
        while !self.open_ports().fold(true, |done, port| done & step(port)) {
            // The answer is quick unless the peer's owner is away.
            thread::sleep((start.elapsed() / 8).min(Duration::from_millis(20)));
            self.heartbeat();
            if notice.take_if(|limit| start.elapsed() > *limit).is_some() {
                self.report_stall();
            }
        }
    }

    fn report_stall(&self) {
        let mut ports = self.open_ports().filter_map(SharedPort::lock_briefly);
        let awaited = ports.find_map(|port| {
            Some(port.links.iter().find(|it| it.is_programs() && it.awaits_peer())?.name)
        });
        if let Some(peer) = awaited {
            self.stalls.report(0, &format!("{peer} to answer; check that it is running"));
        }
    }
}

impl Exporter for Network {
    fn recall(&self, key: Key) {
        for port in self.open_ports() {
            let port = &mut *port.lock();
            port.exports.recall(&mut port.links, key);
        }
        self.drive(|port| {
            let port = &mut *port.lock();
            port.exports.deregister(&port.links, key) || {
                port.poll_rails(true);
                false
            }
        });
    }
}
