//! The variables that hide GPUs from CUDA and ROCm.

use crate::{Gpu, Topology, Vendor};

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";

/// The runtimes read their lists in slightly different ways.
#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Cuda,
    Rocr,
    Hip,
}

impl Topology {
    /// Keeps the GPUs that `CUDA_`, `HIP_` and `ROCR_VISIBLE_DEVICES` leave visible, where
    /// `variable` gives their values. [`current`](Self::current) has done so for this process.
    pub fn with_visibility(mut self, variable: impl Fn(&str) -> Option<String>) -> Self {
        self.gpus.append(&mut self.hidden_gpus);
        self.number_gpus();
        let of = |vendor| {
            let mut own = Vec::from_iter(self.gpus.iter().filter(|gpu| gpu.vendor == vendor));
            own.sort_by_key(|gpu| gpu.index);
            own
        };
        let filled = |name| variable(name).filter(|list| !list.is_empty());
        let nvidia = Reader::Cuda.select(of(Vendor::Nvidia), variable(CUDA));
        let amd = Reader::Rocr.select(of(Vendor::Amd), variable(ROCR));
        let amd = Reader::Hip.select(amd, filled(HIP).or_else(|| filled(CUDA)));
        let visible = [nvidia, amd, of(Vendor::Other)].concat();
        (self.gpus, self.hidden_gpus) =
            self.gpus.iter().cloned().partition(|gpu| visible.contains(&gpu));
        self
    }

    /// The GPUs that those variables hide.
    pub fn hidden_gpus(&self) -> &[Gpu] {
        &self.hidden_gpus
    }
}

impl Gpu {
    /// The variables to set, or with `None` to remove, so that a program sees only `gpus` of their
    /// vendors' GPUs.
    pub fn variables_to_show(gpus: &[&Self]) -> Vec<(&'static str, Option<String>)> {
        let list = |vendor| {
            let own = gpus.iter().filter(|gpu| gpu.vendor == vendor);
            Some(Vec::from_iter(own.map(|gpu| gpu.index.to_string()))).filter(|it| !it.is_empty())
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
