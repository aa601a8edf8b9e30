//! What NVIDIA's driver says in `/proc`: which GPUs this process may use, and their UUIDs.

use std::fs;
use std::path::Path;

use rustix::fs::{Access, access};

use crate::{Topology, Vendor};

impl Topology {
    /// CUDA numbers only the GPUs that a container or cgroup allows, while PCI shows them all.
    /// `root` stands for `/`.
    pub(crate) fn consult_nvidia_driver(&mut self, root: &Path) {
        let folder = root.join("proc/driver/nvidia/gpus");
        if !folder.exists() {
            return;
        }
        // Until the first program has run, a host may have no device files at all.
        let has_device_files = root.join("dev/nvidiactl").exists();
        self.gpus.retain_mut(|gpu| {
            if gpu.vendor != Vendor::Nvidia {
                return true;
            }
            let text = fs::read_to_string(folder.join(format!("{}/information", gpu.pci)));
            let field = |key| {
                let mut fields = text.as_ref().ok()?.lines().filter_map(|it| it.split_once(':'));
                fields.find(|field| field.0 == key).map(|field| field.1.trim())
            };
            gpu.uuid = field("GPU UUID").map(Into::into).or(gpu.uuid.take());
            // Unlike opening the file, this does not wake the GPU.
            let is_denied = |minor| {
                let file = root.join(format!("dev/nvidia{minor}"));
                has_device_files && access(&file, Access::READ_OK | Access::WRITE_OK).is_err()
            };
            let is_usable = text.is_ok() && !field("Device Minor").is_some_and(is_denied);
            if !is_usable {
                self.notes.push(format!("GPU {} is left out: its driver denies it", gpu.pci));
                self.denied_gpus.push(gpu.clone());
            }
            is_usable
        });
        self.number_gpus();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Gpu, PciAddress};

    #[test]
    fn denied_gpus_are_left_out_and_the_rest_renumbered() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let mut node = Topology::from_synthetic("core:2 pu:1").unwrap();
        node.gpus.extend((1..=3).map(|bus| Gpu {
            pci: PciAddress { domain: 0, bus, device: 0, function: 0 },
            partition: 0,
            vendor: Vendor::Nvidia,
            name: String::new(),
            location: Default::default(),
            index: 9,
            uuid: None,
            kfd_node: None,
            tiles: 1,
            mask_items: None,
        }));
        for bus in [2, 3] {
            let text =
                format!("Model: \t\t H100\nGPU UUID: \t GPU-{bus}f\nDevice Minor: \t {bus}\n");
            write(&format!("proc/driver/nvidia/gpus/0000:0{bus}:00.0/information"), &text);
        }
        write("dev/nvidiactl", "");
        write("dev/nvidia3", "");
        node.consult_nvidia_driver(root.path());
        let left = node.gpus.iter().map(|gpu| (gpu.pci.bus, gpu.index, gpu.uuid.as_deref()));
        assert_eq!(Vec::from_iter(left), [(3, 0, Some("GPU-3f"))]);
        assert_eq!((node.notes.len(), node.sees_all_gpus()), (2, false));
    }
}
