//! One process's presence in a job: its address, its devices and its service thread.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{mem, thread};

use antidote::Mutex;
use bytelane_fabric::platform::Demands;
use bytelane_modex::{Cookie, ProcessName, Record, TransportAddress};

use super::count::IdLayout;
use super::counters::Counters;
use super::device::Device;
use super::report::PeerReport;
use super::routes::Routes;
use super::service;
use super::state::{Limits, State};
use super::watch::Watch;
use super::worker::Worker;
use crate::base::error::Doing;
use crate::memory::arena::Arena;
use crate::memory::regions::{Regions, Registration};
use crate::sys::fork::Maker;
use crate::sys::handover::Handover;
use crate::sys::{Doorbell, Poller, host_name};
use crate::transport::fabric::{self, Network};
use crate::transport::loopback::{self, Loopback};
use crate::transport::shm::{self, Listener, Shm};
use crate::transport::{Driver, Key, MIN_MESSAGE};
use crate::{Address, Error, Result, Settings};

/// Describes an [`Engine`] to be started.
pub struct Builder {
    name: ProcessName,
    settings: Settings,
    devices: u16,
    local_ranks: u32,
    demands: Demands,
    follows_default_stream: bool,
    drivers: Vec<Arc<dyn Driver>>,
}

impl Builder {
    /// How many devices the process has; 1 unless given. Each opens when it is first needed.
    pub fn devices(self, devices: u16) -> Self {
        Self { devices, ..self }
    }

    /// How many processes share this node's NICs; 1 unless given.
    pub fn local_ranks(self, local_ranks: u32) -> Self {
        Self { local_ranks, ..self }
    }

    /// What its endpoints must do, if they are EFA's; nothing unless given.
    pub fn demands(self, demands: Demands) -> Self {
        Self { demands, ..self }
    }

    /// Has each transfer of GPU memory wait, at either end, for the work that is on CUDA's default
    /// stream when it gets there. Peers must do the same. If the remote memory is a GPU's, the
    /// local memory must then be offered, whatever its kind.
    pub fn follow_default_stream(self) -> Self {
        Self { follows_default_stream: true, ..self }
    }

    /// Registers a transport. It is preferred to shared memory, and to those registered later.
    pub fn driver(mut self, driver: Arc<dyn Driver>) -> Self {
        self.drivers.push(driver);
        self
    }

    /// Starts listening for peers: on this node, and on the network if the settings demand it.
    pub fn start(self) -> Result<Engine> {
        self.launch(Arc::default(), None)
    }

    /// An arena costs each local peer a file descriptor, so only those who allocate have one.
    pub(crate) fn start_with_arena(self) -> Result<(Engine, Arc<Arena>)> {
        let regions = Arc::<Regions>::default();
        let arena = Arc::new(Arena::new(regions.clone())?);
        Ok((self.launch(regions, Some(arena.clone()))?, arena))
    }

    fn launch(self, regions: Arc<Regions>, arena: Option<Arc<Arena>>) -> Result<Engine> {
        let Self { name, settings, devices, local_ranks, demands, drivers, .. } = self;
        let ids = IdLayout::of_this_node();
        ids.check(devices)?;
        let cookie = Cookie::random().doing("draw a cookie")?;
        let listener = Listener::new(cookie)?;
        let mut record = Record::new(name, host_name(), devices, cookie);
        let registered = drivers.iter().map(|driver| (driver.name(), driver.address()));
        if settings.values.shared_memory {
            let bytes = listener.address();
            record.addresses.push(TransportAddress { transport: shm::NAME.into(), bytes });
        }
        for (transport, bytes) in registered {
            if [loopback::NAME, shm::NAME, fabric::NAME].contains(&transport)
                || record.addresses.iter().any(|a| a.transport == transport)
            {
                return Err(Error::Invalid(format!(
                    "there is already a transport called {transport}"
                )));
            }
            record.addresses.push(TransportAddress { transport: transport.into(), bytes });
        }
        let core = Arc::new(Core {
            record,
            settings,
            drivers,
            local_ranks,
            demands,
            follows_default_stream: self.follows_default_stream,
            network: OnceLock::new(),
            regions,
            arena,
            workers: (0..devices).map(|_| OnceLock::new()).collect(),
            opening: Mutex::new(()),
            poller: Poller::new()?,
            doorbell: Arc::new(Doorbell::new()?),
            stopping: AtomicBool::new(false),
        });
        // Whatever would keep devices from opening should stop the start.
        core.worker(0)?;
        if core.settings.values.fabric.unwrap_or(!core.settings.values.shared_memory) {
            core.join_network()?;
        }
        let service = Some(service::spawn(core.clone(), listener)?);
        Ok(Engine(Arc::new(Running { core, service, ids, maker: Maker::default() })))
    }
}

/// A handle to a running engine. It shuts down when the last handle and [`Device`] are dropped;
/// incomplete operations are then abandoned, or finished if they involve a GPU, and their memory is
/// no longer touched.
#[derive(Clone)]
pub struct Engine(Arc<Running>);

impl Engine {
    /// Begins to describe the engine of the process called `name`, which must be unique among all
    /// that it will meet.
    pub fn builder(name: ProcessName, settings: Settings) -> Builder {
        let (demands, follows_default_stream, drivers) = Default::default();
        Builder {
            name,
            settings,
            devices: 1,
            local_ranks: 1,
            demands,
            follows_default_stream,
            drivers,
        }
    }

    /// What peers need in order to connect: publish it through a modex, or make an [`Address`].
    pub fn record(&self) -> &Record {
        let core = &self.0.core;
        core.network.get().map_or(&core.record, |network| &network.record)
    }

    /// Loads libfabric and starts listening on the network, unless that is done or the `fabric`
    /// setting is off. Peers on other nodes need the [`record`](Self::record) as it is afterwards.
    pub fn join_network(&self) -> Result<()> {
        self.0.core.join_network()
    }

    /// The settings that it runs with.
    pub fn settings(&self) -> &Settings {
        &self.0.core.settings
    }

    /// Takes a device, which nobody else can until it is dropped. Its peers and queues outlast that.
    pub fn device(&self, index: u16) -> Result<Device> {
        Device::take(self.clone(), self.0.core.worker(index)?.clone(), index)
    }

    pub(super) fn device_id(&self, index: u16) -> u32 {
        self.0.ids.id(index)
    }

    /// Whether a device has been opened, by [`device`](Self::device) or for a peer that called it.
    #[inline]
    pub fn is_open(&self, index: u16) -> bool {
        self.0.core.workers.get(usize::from(index)).is_some_and(|worker| worker.get().is_some())
    }

    /// Offers `memory` to peers.
    ///
    /// # Safety
    /// The memory must stay valid until the registration is dropped and peers have stopped using
    /// it. They may read and write it at any time until then.
    pub unsafe fn register(&self, memory: *mut [u8]) -> Result<Registration> {
        Registration::new(self.0.core.regions.clone(), memory)
    }

    /// Offers device or managed memory to peers. A NIC that needs a dma-buf is given `dma_buf`,
    /// with the memory's offset in it, or else one that is exported for it.
    ///
    /// # Safety
    /// As for [`register`](Self::register).
    pub unsafe fn register_gpu(
        &self,
        memory: *mut [u8],
        dma_buf: Option<(BorrowedFd<'_>, u64)>,
    ) -> Result<Registration> {
        let keep =
            |(fd, offset): (BorrowedFd<'_>, _)| fd.try_clone_to_owned().map(|fd| (fd, offset));
        let dma_buf = dma_buf.map(keep).transpose().doing("keep a dma-buf")?;
        Registration::on_gpu(self.0.core.regions.clone(), memory, dma_buf)
    }

    /// Registers one of this engine's regions with the NICs of its open devices now. Otherwise that
    /// waits for the first use, and if it fails then, transfers are copied.
    pub fn pin(&self, region: &Registration) -> Result<()> {
        self.0.core.network.get().map_or(Ok(()), |network| network.pin(region.start()))
    }

    /// Whether each aligned 128 bytes of a put through the network land in order, as the builder's
    /// [`demands`](Builder::demands) may have asked. That holds for a put which starts at a multiple
    /// of 128, between regions that have been [`pin`](Self::pin)ned.
    pub fn orders_writes(&self) -> bool {
        self.0.core.network.get().is_some_and(|network| network.orders_writes())
    }

    /// Offers all of this process's memory to peers, under [`Key::ADDRESS_SPACE`] and
    /// [`Key::GPU_ADDRESS_SPACE`].
    ///
    /// # Safety
    /// Peers must name only memory that may be used so.
    pub unsafe fn expose_address_space(&self) {
        for key in [Key::ADDRESS_SPACE, Key::GPU_ADDRESS_SPACE] {
            self.0.core.regions.insert(key, 0..u64::MAX, None);
        }
    }

    /// How each open device reaches each of its peers.
    pub fn report(&self) -> Vec<PeerReport> {
        let core = &self.0.core;
        let own = |index| crate::DeviceName { process: core.record.name, index };
        core.workers().flat_map(|(index, worker)| worker.state.visit().report(own(index))).collect()
    }

    /// What each open device has done so far.
    pub fn counters(&self) -> Vec<Counters> {
        let core = &self.0.core;
        let own = |index| crate::DeviceName { process: core.record.name, index };
        core.workers().map(|(index, worker)| worker.state.visit().counters(own(index))).collect()
    }

    /// False in a forked child, which may only drop it.
    pub(crate) fn is_in_this_process(&self) -> bool {
        self.0.maker.is_this_process()
    }
}

struct Running {
    core: Arc<Core>,
    service: Option<JoinHandle<()>>,
    ids: IdLayout,
    maker: Maker,
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.maker.is_this_process() {
            mem::forget((self.core.clone(), self.service.take()));
            return;
        }
        for (_, worker) in self.core.workers() {
            while !worker.state.visit().wind_down() {
                thread::sleep(Duration::from_micros(20));
            }
        }
        self.core.stopping.store(true, Ordering::Relaxed);
        self.core.doorbell.ring();
        if let Some(service) = self.service.take() {
            _ = service.join();
        }
        self.core.workers().for_each(|(_, worker)| worker.state.visit().routes.shm.say_goodbye());
        self.core.network.get().inspect(|network| network.leave());
    }
}

/// What the engine's handles and its service thread share.
pub(super) struct Core {
    record: Record,
    pub(super) settings: Settings,
    drivers: Vec<Arc<dyn Driver>>,
    local_ranks: u32,
    demands: Demands,
    follows_default_stream: bool,
    pub(super) network: OnceLock<Arc<Network>>,
    regions: Arc<Regions>,
    arena: Option<Arc<Arena>>,
    workers: Box<[OnceLock<Arc<Worker>>]>,
    opening: Mutex<()>,
    /// What the service thread waits on.
    pub(super) poller: Poller,
    pub(super) doorbell: Arc<Doorbell>,
    pub(super) stopping: AtomicBool,
}

impl Core {
    /// The devices that are open.
    pub(super) fn workers(&self) -> impl Iterator<Item = (u16, &Arc<Worker>)> {
        (0..).zip(&self.workers).filter_map(|(index, worker)| Some((index, worker.get()?)))
    }

    /// A device, which is opened if need be.
    pub(super) fn worker(&self, index: u16) -> Result<&Arc<Worker>> {
        if let Some(worker) = self.workers.get(usize::from(index)).and_then(OnceLock::get) {
            return Ok(worker);
        }
        let address = Address::new(&self.record, index)?;
        let _opening = self.opening.lock();
        let cell = &self.workers[usize::from(index)];
        if cell.get().is_none() {
            let worker = self.open(&address)?;
            self.network.get().map(|network| self.attach(index, &worker, network)).transpose()?;
            _ = cell.set(Arc::new(worker));
        }
        let worker = cell.get().expect("just opened");
        if !self.drivers.is_empty() || self.network.get().is_some() {
            worker.watch.unfinished();
        }
        Ok(worker)
    }

    fn join_network(&self) -> Result<()> {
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
        for signal in fabric.signals().flatten() {
            worker.wakers.add(signal, 0)?;
            service::enrol_signal(&self.poller, index, signal)?;
        }
        let mut state = worker.state.visit();
        state.routes.fabric = Some(Box::new(fabric));
        state.stir();
        state.update_watch();
        Ok(())
    }

    fn open(&self, address: &Address) -> Result<Worker> {
        let (name, values) = (address.device(), &self.settings.values);
        let doorbell = Arc::new(Doorbell::new()?);
        let registered = self.drivers.iter().map(|driver| {
            let transport = driver.open(address)?;
            if transport.max_message() < MIN_MESSAGE {
                let limit = format!("{} must carry messages of {MIN_MESSAGE} bytes", driver.name());
                return Err(Error::Invalid(limit));
            }
            Ok((driver.name(), transport))
        });
        let routes = Routes {
            shm: Shm::new(
                name,
                doorbell.clone(),
                self.arena.clone(),
                self.regions.clone(),
                values,
            )?,
            loopback: Loopback::new(name, self.regions.clone()),
            registered: registered.collect::<Result<_>>()?,
            fabric: None,
        };
        let wakers = Poller::new()?;
        wakers.add(&*doorbell, 0)?;
        routes.readiness().flatten().try_for_each(|fd| wakers.add(fd, 0))?;
        let depth = if self.record.devices == 1 { 2048 } else { 256 };
        let descriptors = values.descriptors.unwrap_or(depth);
        let limits = Limits {
            descriptors,
            completions: values.completion_queue.unwrap_or(depth.max(descriptors)),
            set_aside: values.set_aside,
        };
        let watch = Arc::new(Watch::new(self.doorbell.clone()));
        let mut state = State::new(routes, self.regions.clone(), watch.clone(), &limits);
        state.gpu.follows_default_stream = self.follows_default_stream;
        service::enrol(&self.poller, name.index, &state)?;
        Ok(Worker {
            state: Handover::new(state),
            watch,
            owned: AtomicBool::new(false),
            doorbell,
            wakers,
        })
    }
}
