//! `bytelane place`.

mod picture;
mod rankfile;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use bytelane_hwloc::{Plan, Topology};
use serde_json::{Value, json};

use crate::columns::{self, join};
use crate::node::{self, NodeOptions, PlanOptions, gpu_label};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// How many ranks the node runs
    #[arg(long, short = 'n', value_name = "N")]
    ranks: u32,
    /// Print JSON
    #[arg(long, group = "form")]
    json: bool,
    /// Print a file for Open MPI's --rankfile
    #[arg(long, group = "form")]
    rankfile: bool,
    /// The host that the rankfile names
    #[arg(long, default_value = "localhost", requires = "rankfile", value_parser = rankfile::host)]
    host: String,
    /// Print a value for srun's --cpu-bind
    #[arg(long, group = "form")]
    slurm: bool,
    /// Also draw the node and its ranks
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    plan: PlanOptions,
    #[command(flatten)]
    node: NodeOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let node = options.node.load()?;
    let plan = node.place(options.ranks, &options.plan.resolve(node::binding_on(&node)?))?;
    if plan.is_oversubscribed {
        crate::tell("warning: there are more threads than CPUs, so ranks share them");
    }
    if let Some(path) = &options.svg {
        fs::write(path, picture::draw(&node, &plan)).with_context(|| {
            format!("cannot write {}; give --svg a file that can be written", path.display())
        })?;
    }
    let out = &mut io::BufWriter::new(io::stdout());
    if options.json {
        writeln!(out, "{:#}", describe(&plan))?;
    } else if options.rankfile {
        rankfile::write(out, &node, &plan, &options.host)?;
    } else if options.slurm {
        writeln!(out, "mask_cpu:{}", join(plan.ranks.iter().map(|it| it.cpus.to_mask()), ","))?;
    } else {
        write_table(out, &node, &plan)?;
    }
    Ok(out.flush()?)
}

fn describe(plan: &Plan<'_>) -> Value {
    let ranks = plan.ranks.iter().enumerate().map(|(rank, own)| {
        json!({
            "rank": rank,
            "cpus": own.cpus.to_string(),
            "numa": Vec::from_iter(own.numa.iter()),
            "gpus": Vec::from_iter(own.gpus.iter().map(|gpu| gpu.pci.to_string())),
            "partitions": Vec::from_iter(own.gpus.iter().map(|gpu| gpu.partition)),
            "nics": Vec::from_iter(own.nics.iter().map(|nic| nic.pci.to_string())),
            "reason": own.reason,
        })
    });
    json!({ "ranks": Vec::from_iter(ranks), "oversubscribed": plan.is_oversubscribed })
}

/// A rank with several GPUs or NICs takes a line for each.
fn write_table(out: &mut impl Write, node: &Topology, plan: &Plan<'_>) -> io::Result<()> {
    let mut rows = vec![["Rank", "CPUs", "NUMA", "GPUs", "NICs", "Why"].map(String::from).to_vec()];
    for (rank, own) in plan.ranks.iter().enumerate() {
        let cells = [
            vec![rank.to_string()],
            vec![own.cpus.to_string()],
            vec![own.numa.to_string()],
            own.gpus.iter().map(|gpu| gpu_label(node, gpu)).collect(),
            own.nics.iter().map(|nic| nic.pci.to_string()).collect(),
            vec![own.reason.clone()],
        ];
        for line in 0..own.gpus.len().max(own.nics.len()).max(1) {
            let blank = || if line == 0 { "-" } else { "" }.into();
            rows.push(cells.iter().map(|it| it.get(line).cloned().unwrap_or_else(blank)).collect());
        }
    }
    columns::write(out, &rows)?;
    if let Some(nic) = node.best_nics().first() {
        let (best, all) = (node.best_nics().len(), node.nics().len());
        writeln!(out, "\nThe best kind of NIC is {}: {best} of the node's {all}.", nic.kind)?;
    }
    Ok(())
}
