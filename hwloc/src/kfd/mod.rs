//! AMD GPUs, as the kernel's KFD driver describes them.

mod link;
mod properties;

use std::io;
use std::path::Path;

pub(crate) use link::Links;
pub use link::{Link, LinkKind};
use properties::{Properties, Readable, failed, numbered, read_number};
use rustix::fs::{Access, access};

use crate::{Gpu, Location, PciAddress, Result, Topology, Vendor};

const THIS_NODES: &str = "/sys/class/kfd/kfd/topology";

/// Partitioning a card changes the nodes under a scan.
const MOST_SCANS: usize = 4;

#[derive(Default)]
struct Scan {
    /// KFD's numbers for the nodes with CPUs, one for each such NUMA node.
    cpu_nodes: Vec<u32>,
    gpus: Vec<GpuNode>,
    links: Links,
    skipped: Vec<String>,
}

struct GpuNode {
    number: u32,
    domain: u32,
    location_id: u32,
    device_id: u16,
    unique_id: u64,
}

impl Topology {
    /// Takes the AMD GPUs, their partitions and their links from `folder`, which stands for
    /// `/sys/class/kfd/kfd/topology`. [`current`](Self::current) has done so for this node.
    pub fn with_kfd(mut self, folder: &Path) -> Result<Self> {
        self.replace_amd_gpus(Scan::until_stable(folder)?);
        Ok(self)
    }

    /// Without the driver, or with one that makes no sense, the PCI tree's GPUs stand.
    pub(crate) fn consult_kfd(&mut self) {
        let folder = Path::new(THIS_NODES);
        match folder.exists().then(|| Scan::until_stable(folder)) {
            Some(Ok(scan)) => self.replace_amd_gpus(scan),
            Some(Err(error)) => self.notes.push(error.to_string()),
            None => {}
        }
    }

    fn replace_amd_gpus(&mut self, scan: Scan) {
        let all = self.gpus.drain(..).chain(self.hidden_gpus.drain(..));
        let (cards, others): (Vec<_>, _) = all.partition(|gpu| gpu.vendor == Vendor::Amd);
        self.gpus = others;
        for node in &scan.gpus {
            let (pci, partition) = node.address(|pci| cards.iter().any(|card| card.pci == pci));
            let card = cards.iter().find(|card| card.pci == pci);
            let mut location = card.map(|card| card.location.clone()).unwrap_or_default();
            if location.numa.len() != 1 {
                location.numa = self.numa_by_kfd(&scan, node).unwrap_or(location.clone()).numa;
            }
            self.gpus.push(Gpu {
                pci,
                partition,
                vendor: Vendor::Amd,
                name: card.map_or(format!("1002:{:04x}", node.device_id), |it| it.name.clone()),
                location,
                index: 0,
                uuid: (node.unique_id != 0).then(|| format!("GPU-{:016x}", node.unique_id)),
                kfd_node: Some(node.number),
                tiles: 1,
                mask_items: None,
            });
        }
        // Which partitions a card's unreadable nodes stand for is unknown.
        self.denied_gpus.extend(cards.into_iter().filter(|_| !scan.skipped.is_empty()));
        self.number_gpus();
        self.links = scan.links;
        self.notes.extend(scan.skipped);
    }

    /// The NUMA node of the CPU node to which a GPU has its lightest link.
    fn numa_by_kfd(&self, scan: &Scan, gpu: &GpuNode) -> Option<Location> {
        let weights = scan.cpu_nodes.iter().enumerate().filter_map(|(at, &cpus)| {
            let own = (cpus == gpu.number).then_some(0);
            Some((own.or(scan.links.get(&(gpu.number, cpus)).map(|link| link.weight))?, at))
        });
        let (_, nearest) = weights.min()?;
        let homes = self.numa_of(&self.objects(crate::Level::Node).first()?.cpus);
        Some(Location::of_numa(homes.iter().nth(nearest).unwrap_or(scan.cpu_nodes[nearest])))
    }
}

impl GpuNode {
    /// Its real function and its partition. Drivers put the partition either in the top four bits
    /// or in those of the function.
    fn address(&self, is_real: impl Fn(PciAddress) -> bool) -> (PciAddress, u32) {
        let [top, _, bus, low] = self.location_id.to_be_bytes();
        let named = PciAddress { domain: self.domain, bus, device: low >> 3, function: low & 7 };
        match u32::from(top >> 4) {
            partition if is_real(named) => (named, partition),
            0 => (PciAddress { function: 0, ..named }, named.function.into()),
            partition => (PciAddress { function: 0, ..named }, partition),
        }
    }
}

impl Scan {
    fn until_stable(folder: &Path) -> Result<Self> {
        let generation = || Ok(read_number(&folder.join("generation_id"))?.ok());
        for _ in 0..MOST_SCANS {
            let (before, scan) = (generation()?, Self::once(folder));
            if generation()? == before {
                return scan;
            }
        }
        Err(failed(folder, "it keeps changing"))
    }

    fn once(folder: &Path) -> Result<Self> {
        let (nodes, mut scan) = (folder.join("nodes"), Self::default());
        for (number, node) in numbered(&nodes).map_err(|cause| failed(&nodes, cause))? {
            if let Err(cause) = scan.add_node(number, &node, folder == Path::new(THIS_NODES))? {
                scan.skipped.push(format!("KFD node {number} is left out: {cause}"));
            }
        }
        Ok(scan)
    }

    fn add_node(&mut self, number: u32, folder: &Path, is_this_node: bool) -> Readable<()> {
        let properties = match Properties::read(folder)? {
            Ok(properties) => properties,
            Err(cause) => return Ok(Err(cause)),
        };
        let is_gpu = match read_number(&folder.join("gpu_id"))? {
            Ok(id) => id != 0,
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Ok(Err(cause)),
            Err(_) => properties.required::<u64>("simd_count")? > 0,
        };
        // An old APU is both.
        if !is_gpu || properties.optional::<u64>("cpu_cores_count")? > Some(0) {
            self.cpu_nodes.push(number);
        }
        if !is_gpu {
            return Ok(Ok(()));
        }
        // ROCm numbers only the GPUs whose render devices it can open.
        if let Some(minor) = properties.optional::<u64>("drm_render_minor")?
            && is_this_node
            && let Err(cause) = access(format!("/dev/dri/renderD{minor}"), Access::WRITE_OK)
        {
            return Ok(Err(io::Error::other(format!("/dev/dri/renderD{minor}: {cause}"))));
        }
        self.gpus.push(GpuNode {
            number,
            location_id: properties.required("location_id")?,
            domain: properties.required("domain")?,
            device_id: properties.optional("device_id")?.unwrap_or(0),
            unique_id: properties.optional("unique_id")?.unwrap_or(0),
        });
        self.add_links(number, folder).map(Ok)
    }

    /// A direct link wins over an indirect one. One that cannot be read is dropped.
    fn add_links(&mut self, from: u32, node: &Path) -> Result<()> {
        for kind in ["io_links", "p2p_links"] {
            for (_, folder) in numbered(&node.join(kind)).unwrap_or_default() {
                if let Ok(properties) = Properties::read(&folder)? {
                    let (to, link) = (properties.required("node_to")?, Link::of(&properties)?);
                    self.links.entry((from, to)).or_insert(link);
                }
            }
        }
        Ok(())
    }
}
