//! Copies what placement needs out of hwloc's objects.

use std::collections::BTreeMap;
use std::ffi::CStr;

use hwlocality::bitmap::BitmapIndex;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::{DownstreamAttributes, ObjectAttributes};
use hwlocality::object::distance::DistancesKind;
use hwlocality::object::types::{OSDeviceType, ObjectType};

use super::handle::Handle;
use crate::device::function::Function;
use crate::index_set::INDEX_LIMIT;
use crate::{
    Bus, Gpu, IndexSet, Level, Location, Nic, Object, PciAddress, Platform, Source, Topology,
};

const LEVELS: [(Level, ObjectType); 8] = [
    (Level::Node, ObjectType::Machine),
    (Level::Numa, ObjectType::NUMANode),
    (Level::Package, ObjectType::Package),
    (Level::L3, ObjectType::L3Cache),
    (Level::L2, ObjectType::L2Cache),
    (Level::L1, ObjectType::L1Cache),
    (Level::Core, ObjectType::Core),
    (Level::Thread, ObjectType::PU),
];

/// The state of an RDMA port that carries traffic.
const PORT_ACTIVE: &CStr = c"4";

/// A processor's favoured cores are a kind of their own, though only a few percent faster.
const SAME_SPEED: f64 = 0.88;

pub(super) fn take(handle: &Handle, source: Source) -> Topology {
    let root = handle.root_object();
    let allowed_cpus = indexes(handle.allowed_cpuset().iter_set()).intersection(&cpus_of(root));
    let allowed_numa = indexes(handle.allowed_nodeset().iter_set());
    let objects = LEVELS.map(|(level, kind)| {
        let objects = handle.objects_with_type(kind);
        (level, objects.map(|it| copy_object(it, &allowed_cpus, &allowed_numa)).collect())
    });
    let mut topology = Topology {
        source,
        notes: Vec::new(),
        objects: objects.into(),
        allowed_cpus,
        tiers: tiers(handle),
        cache_line: cache_line(handle),
        latencies: latencies(handle),
        gpus: Vec::new(),
        hidden_gpus: Vec::new(),
        denied_gpus: Vec::new(),
        links: BTreeMap::new(),
        nics: Vec::new(),
        platform: None,
    };
    handle.objects_with_type(ObjectType::PCIDevice).for_each(|it| add_device(&mut topology, it));
    topology.nics.sort_by_key(|nic| nic.pci);
    topology.number_gpus();
    match info(root, "DMIProductName").and_then(|name| Platform::of(&name).ok()) {
        Some(platform) => topology.with_platform(platform),
        None => topology,
    }
}

fn copy_object(
    object: &TopologyObject,
    allowed_cpus: &IndexSet,
    allowed_numa: &IndexSet,
) -> Object {
    let (cpus, os_index) = (cpus_of(object), object.os_index().map(|index| index as u32));
    let (bytes, is_available) = match object.attributes() {
        Some(ObjectAttributes::NUMANode(node)) => {
            (node.local_memory(), os_index.is_some_and(|index| allowed_numa.contains(index)))
        }
        Some(ObjectAttributes::Cache(cache)) => (cache.size(), cpus.intersects(allowed_cpus)),
        _ => (None, cpus.intersects(allowed_cpus)),
    };
    Object { os_index, cpus, bytes: bytes.map_or(0, u64::from), is_available }
}

fn tiers(handle: &Handle) -> Vec<IndexSet> {
    let (mut tiers, mut leader) = (Vec::<Vec<u32>>::new(), (None, None));
    let kinds = handle.cpu_kinds().into_iter().flatten();
    for kind in kinds.filter(|kind| kind.efficiency.is_some()).rev() {
        let fact =
            |name| kind.infos.iter().find(|it| it.name() == name).map(|it| printable(it.value()));
        let speed = fact(c"FrequencyMaxMHz").and_then(|text| text.parse::<f64>().ok());
        let is_as_fast = speed.zip(leader.1).is_some_and(|(own, best)| own >= SAME_SPEED * best);
        if !is_as_fast || fact(c"CoreType") != leader.0 {
            leader = (fact(c"CoreType"), speed);
            tiers.push(Vec::new());
        }
        tiers
            .last_mut()
            .expect("the first has no leader")
            .extend(indexes(kind.cpuset.iter_set()).iter());
    }
    tiers.into_iter().map(IndexSet::from_iter).collect()
}

fn cache_line(handle: &Handle) -> Option<usize> {
    [ObjectType::L1Cache, ObjectType::L2Cache, ObjectType::L3Cache].into_iter().find_map(|kind| {
        let lines = handle.objects_with_type(kind).filter_map(|cache| match cache.attributes() {
            Some(ObjectAttributes::Cache(cache)) => cache.line_size(),
            _ => None,
        });
        lines.min().map(usize::from)
    })
}

fn latencies(handle: &Handle) -> BTreeMap<(u32, u32), u64> {
    let kind = Some(DistancesKind::MEANS_LATENCY);
    let matrices = handle.distances_with_type(kind, ObjectType::NUMANode).unwrap_or_default();
    let entries = matrices.iter().take(1).flat_map(|matrix| matrix.object_distances());
    let index = |node: Option<&TopologyObject>| Some(node?.os_index()? as u32);
    entries
        .filter_map(|((from, to), latency)| Some(((index(from)?, index(to)?), latency)))
        .collect()
}

fn add_device(topology: &mut Topology, object: &TopologyObject) {
    let Some(ObjectAttributes::PCIDevice(ids)) = object.attributes() else { return };
    let pci = PciAddress {
        domain: ids.domain().into(),
        bus: ids.bus_id(),
        device: ids.bus_device(),
        function: ids.function(),
    };
    let of_kind = |kind| {
        object.io_children().filter(move |child| {
            matches!(child.attributes(), Some(ObjectAttributes::OSDevice(it)) if it.device_type() == kind)
        })
    };
    let (interfaces, rdma) = (of_kind(OSDeviceType::Network), of_kind(OSDeviceType::OpenFabrics));
    let buses = buses_above(object);
    let function = Function {
        class: ids.class_id(),
        vendor: ids.vendor_id(),
        device: ids.device_id(),
        is_on_root_bus: buses.len() <= 1,
        has_compute_runtime: of_kind(OSDeviceType::CoProcessor).next().is_some(),
        has_rdma_device: rdma.clone().next().is_some(),
        // InfiniBand's link addresses have 20 bytes, and Ethernet's 6.
        has_infiniband_interface: (interfaces.clone().filter_map(|it| info(it, "Address")))
            .any(|address| address.split(':').count() == 20),
    };
    let location = || Location { numa: numa_near(topology, object), buses };
    if let Some(vendor) = function.as_gpu() {
        let told = |key| object.io_children().find_map(|child| info(child, key));
        let name = told("GPUModel").or_else(|| info(object, "PCIDevice"));
        let gpu = Gpu {
            pci,
            partition: 0,
            vendor,
            name: name.unwrap_or(format!("{:04x}:{:04x}", function.vendor, function.device)),
            location: location(),
            index: 0,
            uuid: told("NVIDIAUUID").or_else(|| Some(format!("GPU-{}", told("AMDUUID")?))),
            kfd_node: None,
            tiles: function.tiles(),
            mask_items: None,
        };
        // ROCm's plugin lists each partition of a card.
        let is_partition =
            |it: &&TopologyObject| it.name().is_some_and(|it| it.to_bytes().starts_with(b"rsmi"));
        for (partition, device) in (1..).zip(object.io_children().filter(is_partition).skip(1)) {
            let uuid = info(device, "AMDUUID").map(|uuid| format!("GPU-{uuid}"));
            topology.gpus.push(Gpu { partition, uuid, ..gpu.clone() });
        }
        topology.gpus.push(gpu);
    } else if let Some(kind) = function.as_nic() {
        let facts = rdma.clone().flat_map(TopologyObject::infos);
        let ports = Vec::from_iter(facts.filter(|it| it.name().to_bytes().ends_with(b"State")));
        let nic = Nic {
            pci,
            kind,
            names: interfaces.chain(rdma).filter_map(|it| it.name().map(printable)).collect(),
            location: location(),
            is_down: !ports.is_empty() && ports.iter().all(|port| port.value() != PORT_ACTIVE),
            link_speed: (ids.link_speed() * 1000.0) as u32,
        };
        topology.nics.push(nic);
    }
}

fn buses_above(device: &TopologyObject) -> Vec<Bus> {
    let buses = device.ancestors().filter_map(|ancestor| {
        let ObjectAttributes::Bridge(bridge) = ancestor.attributes()? else { return None };
        let DownstreamAttributes::PCI(behind) = bridge.downstream_attributes()?;
        Some(Bus { domain: behind.domain().into(), number: behind.secondary_bus() })
    });
    Vec::from_iter(buses).into_iter().rev().collect()
}

fn numa_near(topology: &Topology, device: &TopologyObject) -> IndexSet {
    let mut near = device.ancestors().map(|ancestor| match cpus_of(ancestor) {
        cpus if !cpus.is_empty() => topology.numa_of(&cpus),
        _ => ancestor.nodeset().map(|nodes| indexes(nodes.iter_set())).unwrap_or_default(),
    });
    near.find(|nodes| !nodes.is_empty()).unwrap_or_default()
}

fn cpus_of(object: &TopologyObject) -> IndexSet {
    object.cpuset().map(|cpus| indexes(cpus.iter_set())).unwrap_or_default()
}

/// hwloc's sets can be infinite.
fn indexes(set: impl Iterator<Item = BitmapIndex>) -> IndexSet {
    set.map(|index| usize::from(index) as u32).take_while(|&index| index < INDEX_LIMIT).collect()
}

fn info(object: &TopologyObject, key: &str) -> Option<String> {
    object.info(key).map(printable)
}

fn printable(text: &CStr) -> String {
    text.to_string_lossy().replace(char::is_control, " ")
}
