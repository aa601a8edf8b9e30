//! A peer process, as one module reaches it.

use std::ffi::c_int;
use std::slice;
use std::sync::OnceLock;

use bytelane::modex::{self, ProcessName, Record};
use bytelane::{Address, Error, Peer, Result};

use super::module::{self, Role};
use crate::directory::is_on_network;
use crate::lane::Lane;
use crate::lock::Lock;
use crate::modex::process_name;
use crate::opal::*;
use crate::runtime::runtime;

pub(crate) struct Endpoint {
    /// All messages to one peer use one lane, which keeps them in order.
    pub(crate) lane: usize,
    pub(crate) home: (&'static Lock<Lane>, Peer),
    pub(crate) is_remote: bool,
    role: Role,
    record: Record,
    /// By lane, for one-sided traffic.
    peers: Box<[OnceLock<Peer>]>,
}

impl Endpoint {
    pub(crate) fn new(name: ProcessName, role: Role) -> Result<Self> {
        let runtime = runtime();
        // The peer reckons the same way, so both directions use one pair of devices.
        let lane = name.rank as usize % runtime.lane_count();
        let (peer, record) = runtime.connect(lane, name, runtime.engine.record().name.rank)?;
        let is_remote = runtime.lane(lane).lock().device.is_remote(peer);
        let peers = (0..runtime.lane_count()).map(|_| OnceLock::new()).collect();
        Ok(Self { lane, home: (runtime.lane(lane), peer), is_remote, role, record, peers })
    }

    /// # Safety
    /// `endpoint` must be one that [`add_procs`] made, and not deleted.
    #[inline(always)]
    pub(crate) unsafe fn from_raw<'a>(endpoint: *mut mca_btl_base_endpoint_t) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*endpoint.cast() }
    }

    /// The way for a put, get or atomic. ob1's belong with its messages; a window's have no order
    /// to keep, so each thread uses its own lane.
    pub(crate) fn rma_route(&self) -> Result<(&'static Lock<Lane>, Peer)> {
        if self.role != Role::Windows || self.peers.len() == 1 {
            return Ok(self.home);
        }
        let index = runtime().this_threads_lane();
        let lane = runtime().lane(index);
        if let Some(&peer) = self.peers[index].get() {
            return Ok((lane, peer));
        }
        let address = Address::new(&self.record, index as u16 % self.record.devices)?;
        let peer = lane.lock().device.connect(&address)?;
        Ok((lane, *self.peers[index].get_or_init(|| peer)))
    }
}

pub(crate) unsafe extern "C" fn add_procs(
    module: *mut mca_btl_base_module_t,
    count: usize,
    processes: *mut *mut opal_proc_t,
    endpoints: *mut *mut mca_btl_base_endpoint_t,
    reachable: *mut opal_bitmap_t,
) -> c_int {
    // SAFETY: Open MPI passes one of our modules, and `count` valid processes.
    let (role, processes) = unsafe { (Role::of(module), slice::from_raw_parts(processes, count)) };
    runtime().directory.prepare_report();
    crate::monitoring::start();
    for (index, &process) in processes.iter().enumerate() {
        // SAFETY: as above.
        let name = process_name(unsafe { (*process).proc_name });
        if role != Role::Windows && name == runtime().engine.record().name {
            continue;
        }
        match Endpoint::new(name, role) {
            Ok(endpoint) if role == (Role::Messages { remote: !endpoint.is_remote }) => {}
            // SAFETY: there is an endpoint slot, and a bit if there is a bitmap, for each process.
            Ok(endpoint) => unsafe {
                *endpoints.add(index) = Box::into_raw(Box::new(endpoint)).cast();
                if !reachable.is_null() {
                    opal_bitmap_set_bit(reachable, index as c_int);
                }
            },
            Err(_) if role == Role::Windows => module::refuse_gpu_windows(),
            // One module is enough to say it.
            Err(_) if role != (Role::Messages { remote: false }) => {}
            Err(error) if is_routine(&error) => tracing::info!("{error}"),
            Err(error) => tracing::warn!("leaving {name} to other BTLs: {error}"),
        }
    }
    OPAL_SUCCESS
}

/// A peer that runs without bytelane, or elsewhere while the network is off, is for another BTL.
fn is_routine(error: &Error) -> bool {
    match error {
        Error::Modex(error) => matches!(**error, modex::Error::NotPublished(_)),
        error => {
            matches!(error, Error::Unreachable { .. }) && !is_on_network(runtime().engine.record())
        }
    }
}

pub(crate) unsafe extern "C" fn del_procs(
    _: *mut mca_btl_base_module_t,
    count: usize,
    _: *mut *mut opal_proc_t,
    endpoints: *mut *mut mca_btl_base_endpoint_t,
) -> c_int {
    // SAFETY: Open MPI passes `count` endpoints, each null or from `add_procs`, and is done with them.
    unsafe {
        for endpoint in slice::from_raw_parts(endpoints, count).iter().filter(|e| !e.is_null()) {
            drop(Box::from_raw(endpoint.cast::<Endpoint>()));
        }
    }
    OPAL_SUCCESS
}
