//! The options that say which node is meant, and how to place ranks on it.

use std::env;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::Result;
use bytelane_hwloc::{Gpu, IndexSet, Platform, Source, Topology};

#[derive(clap::Args)]
#[command(next_help_heading = "The node")]
pub struct NodeOptions {
    /// Use a file that `lstopo --of xml` wrote, instead of looking at this node
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Use a description such as "package:2 numa:1 core:8 pu:2"
    #[arg(long, value_name = "DESCRIPTION", conflicts_with = "topology")]
    synthetic: Option<String>,
    /// Take the AMD GPUs from a copy of /sys/class/kfd/kfd/topology
    #[arg(long, value_name = "DIR")]
    kfd: Option<PathBuf>,
    /// Apply what is known of an EC2 instance type, such as p4d.24xlarge
    #[arg(long, value_name = "TYPE", value_parser = Platform::of)]
    instance_type: Option<Platform>,
}

impl NodeOptions {
    /// Whether they stand for some node, which need not be this one.
    pub fn names_a_description(&self) -> bool {
        self.topology.is_some() || self.synthetic.is_some()
    }

    pub fn load(&self) -> Result<Topology> {
        let mut node = match (&self.topology, &self.synthetic) {
            (Some(file), _) => Topology::from_file(file)?,
            (_, Some(description)) => Topology::from_synthetic(description)?,
            _ => Topology::current()?.clone(),
        };
        if let Some(folder) = &self.kfd {
            node = node.with_kfd(folder)?;
        }
        if let Some(platform) = &self.instance_type {
            node = node.with_platform(platform.clone());
        }
        Ok(if self.names_a_description() { node } else { as_this_process_sees(node) })
    }
}

pub fn as_this_process_sees(node: Topology) -> Topology {
    node.with_visibility(|name| env::var(name).ok())
}

/// This process's binding, if it means anything on `node`.
pub fn binding_on(node: &Topology) -> Result<Option<IndexSet>> {
    let is_described = matches!(node.source(), Source::File(_) | Source::Synthetic(_));
    let binding = (!is_described).then(bytelane_hwloc::binding).transpose()?;
    Ok(binding.map(|binding| binding.intersection(node.allowed_cpus())))
}

/// Its address, with its partition if its card has several.
pub fn gpu_label(node: &Topology, gpu: &Gpu) -> String {
    let mut all = node.gpus().iter().chain(node.hidden_gpus());
    match all.any(|other| other.pci == gpu.pci && other.partition != 0) {
        true => format!("{}/{}", gpu.pci, gpu.partition),
        false => gpu.pci.to_string(),
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Placement")]
pub struct PlanOptions {
    /// Give each rank exactly N CPUs [default: its whole share]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroU32>,
    /// Use at most N hardware threads of each core [default: all]
    #[arg(long, value_name = "N")]
    smt: Option<NonZeroU32>,
    /// Use only these CPUs, such as 0-7,64-71
    #[arg(long, value_name = "LIST", visible_alias = "cpuset")]
    cpus: Option<IndexSet>,
    /// Give out no GPUs, and spread the ranks over all NUMA nodes
    #[arg(long)]
    no_gpus: bool,
}

impl PlanOptions {
    /// `default_cpus` serve unless the user named some.
    pub fn resolve(&self, default_cpus: Option<IndexSet>) -> bytelane_hwloc::Options {
        let mut options = bytelane_hwloc::Options::default();
        options.threads = self.threads;
        options.smt = self.smt;
        options.cpus = self.cpus.clone().or(default_cpus);
        options.no_gpus = self.no_gpus;
        options
    }
}
