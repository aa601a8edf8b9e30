//! What a process's devices have in common, and how each is opened.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use antidote::Mutex;
use bytelane_fabric::platform::Demands;
use bytelane_modex::Record;

use super::engine::Builder;
use super::monitoring::Monitoring;
use super::report::{self, PeerReport};
use super::service;
use super::state::State;
use super::worker::Worker;
use crate::base::stalls::{Output, StallReporter};
use crate::collective::{Commons, Site};
use crate::memory::arena::Arena;
use crate::memory::buffer::Pool;
use crate::memory::regions::Regions;
use crate::messaging::{Counters, Limits, Messenger, Rma, Watch};
use crate::sys::{Doorbell, Poller};
use crate::transport::fabric::Network;
use crate::transport::loopback::Loopback;
use crate::transport::shm::{Node, Shm};
use crate::transport::{Driver, MIN_MESSAGE, Transports};
use crate::{Address, DeviceName, Error, Result, Settings};

/// What the engine's handles and its service thread share.
pub(super) struct Process {
    pub(super) record: Record,
    pub(super) settings: Settings,
    drivers: Vec<Arc<dyn Driver>>,
    local_ranks: u32,
    demands: Demands,
    follows_default_stream: bool,
    pub(super) network: OnceLock<Arc<Network>>,
    pub(super) regions: Arc<Regions>,
    arena: Option<Arc<Arena>>,
    pub(super) node: Arc<Node>,
    pub(super) stalls: Arc<StallReporter>,
    pub(super) monitoring: OnceLock<Monitoring>,
    pub(super) workers: Box<[OnceLock<Arc<Worker>>]>,
    opening: Mutex<()>,
    site: OnceLock<Site>,
    pub(super) commons: Arc<Commons>,
    /// What the service thread waits on.
    pub(super) poller: Poller,
    pub(super) doorbell: Arc<Doorbell>,
    pub(super) stopping: AtomicBool,
}

impl Process {
    /// An engine with an `arena` is the safe API's.
    pub(super) fn new(
        Builder { settings, local_ranks, demands, follows_default_stream, drivers, .. }: Builder,
        record: Record,
        (regions, arena): (Arc<Regions>, Option<Arc<Arena>>),
        (node, doorbell): (Arc<Node>, Arc<Doorbell>),
    ) -> Result<Self> {
        let output = if arena.is_some() { Output::StandardError } else { Output::Log };
        let waiter = format!("{} on {}", record.name, record.host);
        Ok(Self {
            stalls: Arc::new(StallReporter::new(waiter, settings.values.stall_notice, output)),
            monitoring: OnceLock::new(),
            workers: (0..record.devices).map(|_| OnceLock::new()).collect(),
            record,
            settings,
            drivers,
            local_ranks,
            demands,
            follows_default_stream,
            network: OnceLock::new(),
            regions,
            arena,
            node,
            opening: Mutex::new(()),
            site: OnceLock::new(),
            commons: Arc::default(),
            poller: Poller::new()?,
            doorbell,
            stopping: AtomicBool::new(false),
        })
    }

    pub(super) fn site(&self) -> Site {
        *self.site.get_or_init(|| Site::find(&self.record, self.local_ranks))
    }

    /// The devices that are open.
    pub(super) fn workers(&self) -> impl Iterator<Item = (u16, &Arc<Worker>)> {
        (0..).zip(&self.workers).filter_map(|(index, worker)| Some((index, worker.get()?)))
    }

    pub(super) fn report(&self) -> Vec<PeerReport> {
        let own = |index| DeviceName { process: self.record.name, index };
        self.workers()
            .flat_map(|(index, worker)| report::of(own(index), &mut worker.visit()))
            .collect()
    }

    pub(super) fn counters(&self) -> Vec<Counters> {
        let own = |index| DeviceName { process: self.record.name, index };
        self.workers()
            .map(|(index, worker)| Counters::of(own(index), &worker.visit().messenger))
            .collect()
    }

    #[inline]
    pub(super) fn open_worker(&self, index: u16) -> Option<&Arc<Worker>> {
        self.workers.get(usize::from(index))?.get()
    }

    /// A device, which is opened if need be.
    pub(super) fn worker(&self, index: u16) -> Result<&Arc<Worker>> {
        if let Some(worker) = self.open_worker(index) {
            return Ok(worker);
        }
        let address = Address::new(&self.record, index)?;
        let _opening = self.opening.lock();
        let cell = &self.workers[usize::from(index)];
        if cell.get().is_none() {
            let (worker, segment) = self.open(&address)?;
            self.network.get().map(|network| self.attach(index, &worker, network)).transpose()?;
            // First, since the listener tells callers of a device as soon as it finds that.
            segment.inspect(|&offset| self.node.list(index, offset));
            _ = cell.set(Arc::new(worker));
        }
        let worker = cell.get().expect("just opened");
        if !self.drivers.is_empty() || self.network.get().is_some() {
            worker.watch.unfinished();
        }
        Ok(worker)
    }

    pub(super) fn join_network(&self) -> Result<()> {
        let _opening = self.opening.lock();
        let values = &self.settings.values;
        if self.network.get().is_some() || values.fabric == Some(false) {
            return Ok(());
        }
        let (regions, service) = (self.regions.clone(), self.doorbell.clone());
        let network = Network::start(
            &self.record,
            (values, self.demands),
            self.local_ranks,
            regions,
            service,
            self.stalls.clone(),
        )?;
        Address::new(&network.record, 0)?;
        self.workers().try_for_each(|(index, worker)| self.attach(index, worker, &network))?;
        let network = self.network.get_or_init(|| Arc::new(network));
        network.finish_at_exit();
        _ = self.regions.exporter.set(Arc::<Network>::downgrade(network));
        self.doorbell.ring();
        Ok(())
    }

    /// Gives a device its share of the network.
    fn attach(&self, index: u16, worker: &Worker, network: &Network) -> Result<()> {
        let fabric = network.attach(index)?;
        for signal in fabric.wait_fds().flatten() {
            worker.wakers.add(signal, 0)?;
            service::watch_signal(&self.poller, index, signal)?;
        }
        let mut state = worker.visit();
        state.messenger.transports.add_fabric(fabric);
        state.is_calm = false;
        state.update_watch();
        Ok(())
    }

    /// A new device, and the offset of its segment.
    fn open(&self, address: &Address) -> Result<(Worker, Option<usize>)> {
        let (name, values) = (address.device(), &self.settings.values);
        let socket = Arc::new(self.node.wake_socket(name.index)?);
        let registered = self.drivers.iter().map(|driver| {
            let transport = driver.open(address)?;
            if transport.max_message() < MIN_MESSAGE {
                let limit = format!("{} must carry messages of {MIN_MESSAGE} bytes", driver.name());
                return Err(Error::Invalid(limit));
            }
            Ok((driver.name(), transport))
        });
        let regions = self.regions.clone();
        let transports = Transports::new(
            Loopback::new(name, regions.clone()),
            registered.collect::<Result<_>>()?,
            Shm::new(name, self.node.clone(), socket.clone(), regions.clone(), values)?,
        );
        let (wakers, segment) = (Poller::new()?, transports.shm.offset);
        wakers.add(&*socket, 0)?;
        transports.readiness().flatten().try_for_each(|fd| wakers.add(fd, 0))?;
        let depth = if self.record.devices == 1 { 2048 } else { 256 };
        let descriptors = values.descriptors.unwrap_or(depth);
        let completions = values.completion_queue.unwrap_or(depth.max(descriptors));
        let watch = Arc::new(Watch::new(self.doorbell.clone()));
        let mut state = State::new(
            Messenger::new(transports, Limits { descriptors, completions }, watch),
            Rma::new(regions, self.follows_default_stream),
            values.set_aside,
            self.arena.clone().map(Pool::new),
        );
        state.usage = self.settings.profile().map(|_| Box::default());
        service::watch(&self.poller, name.index, &state)?;
        Ok((Worker::new(state, socket, wakers), segment))
    }
}
