//! One process's presence in a job: its address, its devices and its service thread.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;
use std::{mem, thread};

use bytelane_fabric::platform::Demands;
use bytelane_modex::{Cookie, ProcessName, Record, TransportAddress};

use super::count::IdLayout;
use super::device::Device;
use super::process::Process;
use super::report::PeerReport;
use super::service;
use crate::base::error::Doing;
use crate::memory::arena::Arena;
use crate::memory::regions::{Regions, Registration};
use crate::messaging::Counters;
use crate::sys::fork::Maker;
use crate::sys::{Doorbell, host_name};
use crate::transport::shm::{self, Node};
use crate::transport::{Driver, Key, fabric, loopback};
use crate::{DeviceName, Error, Result, Settings};

/// Describes an [`Engine`] to be started.
pub struct Builder {
    name: ProcessName,
    pub(super) settings: Settings,
    devices: u16,
    pub(super) local_ranks: u32,
    pub(super) demands: Demands,
    pub(super) follows_default_stream: bool,
    pub(super) drivers: Vec<Arc<dyn Driver>>,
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

    /// An arena costs each local peer some mappings, so only those who allocate have one.
    pub(crate) fn start_with_arena(self) -> Result<(Engine, Arc<Arena>)> {
        let regions = Arc::<Regions>::default();
        let arena = Arc::new(Arena::new(regions.clone())?);
        Ok((self.launch(regions, Some(arena.clone()))?, arena))
    }

    fn launch(self, regions: Arc<Regions>, arena: Option<Arc<Arena>>) -> Result<Engine> {
        let Self { name, ref settings, devices, ref drivers, .. } = self;
        let ids = IdLayout::of_this_node();
        ids.check(devices)?;
        let cookie = Cookie::random().doing("draw a cookie")?;
        let doorbell = Arc::new(Doorbell::new()?);
        let node = Node::new(cookie, arena.clone(), settings.values.single_copy, doorbell.clone())?;
        let mut record = Record::new(name, host_name(), devices, cookie);
        let registered = drivers.iter().map(|driver| (driver.name(), driver.address()));
        if settings.values.shared_memory {
            let bytes = node.address();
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
        let process =
            Arc::new(Process::new(self, record, (regions, arena), (node.into(), doorbell))?);
        // Whatever would keep devices from opening should stop the start.
        process.worker(0)?;
        if process.settings.values.fabric.unwrap_or(!process.settings.values.shared_memory) {
            process.join_network()?;
        }
        let service = Some(service::spawn(process.clone())?);
        Ok(Engine(Arc::new(Running { process, service, ids, maker: Maker::default() })))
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

    /// What peers need in order to connect: publish it through a modex, or make an
    /// [`Address`](crate::Address).
    pub fn record(&self) -> &Record {
        let process = &self.0.process;
        process.network.get().map_or(&process.record, |network| &network.record)
    }

    /// Loads libfabric and starts listening on the network, unless that is done or the `fabric`
    /// setting is off. Peers on other nodes need the [`record`](Self::record) as it is afterwards.
    pub fn join_network(&self) -> Result<()> {
        self.0.process.join_network()
    }

    /// The settings that it runs with.
    pub fn settings(&self) -> &Settings {
        &self.0.process.settings
    }

    /// Takes a device, which nobody else can until it is dropped. Its peers and queues outlast that.
    pub fn device(&self, index: u16) -> Result<Device> {
        Device::take(self.clone(), self.0.process.worker(index)?.clone(), index)
    }

    /// The same for all processes that share memory.
    pub(crate) fn node(&self) -> u64 {
        self.0.process.site().host()
    }

    pub(super) fn device_id(&self, index: u16) -> u32 {
        self.0.ids.id(index)
    }

    /// Whether a device has been opened, by [`device`](Self::device) or for a peer that called it.
    #[inline]
    pub fn is_open(&self, index: u16) -> bool {
        self.0.process.open_worker(index).is_some()
    }

    /// Offers `memory` to peers.
    ///
    /// # Safety
    /// The memory must stay valid until the registration is dropped and peers have stopped using
    /// it. They may read and write it at any time until then.
    pub unsafe fn register(&self, memory: *mut [u8]) -> Result<Registration> {
        Registration::new(self.0.process.regions.clone(), memory)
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
        Registration::on_gpu(self.0.process.regions.clone(), memory, dma_buf)
    }

    /// Registers one of this engine's regions with the NICs of its open devices now. Otherwise that
    /// waits for the first use, and if it fails then, transfers are copied.
    pub fn pin(&self, region: &Registration) -> Result<()> {
        self.0.process.network.get().map_or(Ok(()), |network| network.pin(region.start()))
    }

    /// Whether each aligned 128 bytes of a put through the network land in order, as the builder's
    /// [`demands`](Builder::demands) may have asked. That holds for a put which starts at a multiple
    /// of 128, between regions that have been [`pin`](Self::pin)ned.
    pub fn orders_writes(&self) -> bool {
        self.0.process.network.get().is_some_and(|network| network.orders_writes())
    }

    /// Offers all of this process's memory to peers, under [`Key::ADDRESS_SPACE`] and
    /// [`Key::GPU_ADDRESS_SPACE`].
    ///
    /// # Safety
    /// Peers must name only memory that may be used so.
    pub unsafe fn expose_address_space(&self) {
        for key in [Key::ADDRESS_SPACE, Key::GPU_ADDRESS_SPACE] {
            self.0.process.regions.insert(key, 0..u64::MAX, None);
        }
    }

    /// How each open device reaches each of its peers.
    pub fn report(&self) -> Vec<PeerReport> {
        self.0.process.report()
    }

    /// What each open device has done so far.
    pub fn counters(&self) -> Vec<Counters> {
        self.0.process.counters()
    }

    /// The weight of all the program's messages that the devices have posted to `peer`.
    pub(crate) fn posted_to(&self, peer: DeviceName) -> u64 {
        let posted = self.0.process.workers().map(|(_, worker)| {
            let state = worker.visit();
            let its = state.messenger.peers.iter().filter(|(_, entry)| entry.name == peer);
            its.map(|(_, entry)| entry.allowance.posted()).sum::<u64>()
        });
        posted.sum()
    }

    pub(super) fn process(&self) -> &Arc<Process> {
        &self.0.process
    }

    pub(super) fn regions(&self) -> &Arc<Regions> {
        &self.0.process.regions
    }

    /// False in a forked child, which may only drop it.
    pub(crate) fn is_in_this_process(&self) -> bool {
        self.0.maker.is_this_process()
    }
}

struct Running {
    process: Arc<Process>,
    service: Option<JoinHandle<()>>,
    ids: IdLayout,
    maker: Maker,
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.maker.is_this_process() {
            mem::forget((self.process.clone(), self.service.take()));
            return;
        }
        for (_, worker) in self.process.workers() {
            while !worker.visit().wind_down() {
                thread::sleep(Duration::from_micros(20));
            }
        }
        self.process.monitoring.get().inspect(|monitoring| monitoring.stop());
        self.process.stopping.store(true, Ordering::Relaxed);
        self.process.doorbell.ring();
        if let Some(service) = self.service.take() {
            _ = service.join();
        }
        self.process
            .workers()
            .for_each(|(_, worker)| worker.visit().messenger.transports.shm.say_goodbye());
        self.process.network.get().inspect(|network| network.leave());
    }
}
