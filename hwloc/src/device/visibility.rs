//! The variables that hide GPUs from CUDA, ROCm and Level Zero.

use crate::{Gpu, Topology, Vendor};

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const ZE_MASK: &str = "ZE_AFFINITY_MASK";
const ZE_HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";

/// The hierarchy in which the mask counts cards, as drivers that know no other do.
const BY_CARD: &str = "COMPOSITE";

/// The runtimes read their lists in slightly different ways.
#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Cuda,
    Rocr,
    Hip,
}

impl Topology {
    /// Keeps the GPUs that `CUDA_`, `HIP_` and `ROCR_VISIBLE_DEVICES` and `ZE_AFFINITY_MASK` leave
    /// visible, where `variable` gives their values. [`current`](Self::current) has done so for this process.
    pub fn with_visibility(mut self, variable: impl Fn(&str) -> Option<String>) -> Self {
        self.gpus.append(&mut self.hidden_gpus);
        self.number_gpus();
        let filled = |name| variable(name).filter(|list| !list.is_empty());
        self.read_affinity_mask(filled(ZE_MASK), filled(ZE_HIERARCHY));
        let of = |vendor| {
            let mut own = Vec::from_iter(self.gpus.iter().filter(|gpu| gpu.vendor == vendor));
            own.sort_by_key(|gpu| gpu.index);
            own
        };
        let nvidia = Reader::Cuda.select(of(Vendor::Nvidia), variable(CUDA));
        let amd = Reader::Rocr.select(of(Vendor::Amd), variable(ROCR));
        let amd = Reader::Hip.select(amd, filled(HIP).or_else(|| filled(CUDA)));
        let mut intel = of(Vendor::Intel);
        intel.retain(|gpu| gpu.mask_items.as_deref() != Some(""));
        let visible = [nvidia, amd, intel, of(Vendor::Other)].concat();
        (self.gpus, self.hidden_gpus) =
            self.gpus.iter().cloned().partition(|gpu| visible.contains(&gpu));
        self
    }

    /// An item is a card, a card and its tile such as `0.1`, or by default a tile.
    fn read_affinity_mask(&mut self, mask: Option<String>, hierarchy: Option<String>) {
        let counts_cards =
            hierarchy.as_deref() == Some(BY_CARD) || mask.iter().any(|it| it.contains('.'));
        let mut numbers = 0..0;
        for gpu in self.gpus.iter_mut().filter(|gpu| gpu.vendor == Vendor::Intel) {
            numbers = numbers.end..numbers.end + if counts_cards { 1 } else { gpu.tiles };
            let is_its = |item: &&str| {
                numbers.clone().any(|it| item.split('.').next() == Some(&it.to_string()))
            };
            gpu.mask_items = match (&mask, &hierarchy) {
                (Some(mask), _) => {
                    Some(Vec::from_iter(mask.split(',').map(str::trim).filter(is_its)).join(","))
                }
                (None, Some(_)) => {
                    Some(Vec::from_iter(numbers.clone().map(|it| it.to_string())).join(","))
                }
                (None, None) => None,
            };
        }
    }

    /// The GPUs that those variables hide.
    pub fn hidden_gpus(&self) -> &[Gpu] {
        &self.hidden_gpus
    }

    /// False if a variable hides any or a cgroup denies any, so that other ranks may see others.
    pub fn sees_all_gpus(&self) -> bool {
        self.hidden_gpus.is_empty() && self.denied_gpus.is_empty()
    }
}

impl Gpu {
    /// The variables to set, or with `None` to remove, so that a program sees only `gpus` of their
    /// vendors' GPUs.
    pub fn variables_to_show(gpus: &[&Self]) -> Vec<(&'static str, Option<String>)> {
        let list = |vendor| {
            let own = gpus.iter().filter(|gpu| gpu.vendor == vendor);
            let items = own.map(|gpu| gpu.mask_items.clone().unwrap_or(gpu.index.to_string()));
            Some(Vec::from_iter(items)).filter(|it| !it.is_empty())
        };
        let (nvidia, mut variables) = (list(Vendor::Nvidia), Vec::new());
        if let Some(amd) = list(Vendor::Amd) {
            // HIP indexes what ROCR leaves, by CUDA's list unless it has its own.
            let all = Vec::from_iter((0..amd.len()).map(|index| index.to_string())).join(",");
            variables.push((ROCR, Some(amd.join(","))));
            variables.push((HIP, nvidia.is_some().then_some(all)));
            variables.extend(nvidia.is_none().then_some((CUDA, None)));
        }
        if let Some(nvidia) = nvidia {
            variables.push((CUDA, Some(nvidia.join(","))));
            variables.push(("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID".into())));
        }
        if let Some(intel) = list(Vendor::Intel) {
            variables.push((ZE_MASK, Some(intel.join(","))));
            variables.push(("ZE_ENABLE_PCI_ID_DEVICE_ORDER", Some("1".into())));
            if gpus.iter().all(|gpu| gpu.mask_items.is_none()) {
                variables.push((ZE_HIERARCHY, Some(BY_CARD.into())));
            }
        }
        variables
    }
}

impl Reader {
    /// An item that names no GPU ends the list.
    fn select(self, gpus: Vec<&Gpu>, list: Option<String>) -> Vec<&Gpu> {
        let Some(list) = list else { return gpus };
        let mut chosen = Vec::new();
        for gpu in list.split(',').map_while(|item| self.find(&gpus, item)) {
            match (chosen.contains(&gpu), self) {
                (false, _) => chosen.push(gpu),
                (true, Self::Rocr) => break,
                (true, _) => {}
            }
        }
        chosen
    }

    fn find<'a>(self, gpus: &[&'a Gpu], item: &str) -> Option<&'a Gpu> {
        let item = if self == Self::Hip { item } else { item.trim() }.to_ascii_lowercase();
        if !item.starts_with("gpu-") {
            return gpus.get(self.number(&item)?).copied();
        }
        let has_prefix = |uuid: &String| uuid.to_ascii_lowercase().starts_with(&item);
        let mut matches = gpus.iter().filter(|gpu| gpu.uuid.as_ref().is_some_and(has_prefix));
        matches.next().copied().filter(|_| self == Self::Hip || matches.next().is_none())
    }

    fn number(self, item: &str) -> Option<usize> {
        match (self, item.strip_prefix("0x")) {
            (Self::Rocr, Some(digits)) => usize::from_str_radix(digits, 16).ok(),
            (Self::Rocr, None) if item.starts_with('0') => usize::from_str_radix(item, 8).ok(),
            (Self::Hip, _) => item.parse().ok().filter(|number: &usize| number.to_string() == item),
            _ => item.parse().ok(),
        }
    }
}
