//! `bytelane topo`.

mod json;
mod text;
mod tree;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use bytelane::modex;
use bytelane_hwloc::{IndexSet, Level, Locality, Topology};

use crate::node::{self, NodeOptions};

const LAUNCHER_LIMIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    node: NodeOptions,
}

/// Where this process runs.
struct Process {
    binding: IndexSet,
    /// What it shares with each rank of the node, if the launcher bound them all.
    shares: Vec<Vec<Level>>,
}

pub fn run(options: &Options) -> Result<()> {
    let asks_launcher = !options.node.names_a_description() && modex::detected_kind() == Ok("pmix");
    let shares = if asks_launcher { ask_launcher()? } else { Vec::new() };
    let node = options.node.load()?;
    let process = node::binding_on(&node)?.map(|binding| Process { binding, shares });
    // In one piece, so that the output of several ranks does not mix.
    let mut output = Vec::new();
    if options.json {
        writeln!(output, "{:#}", json::describe(&node, process.as_ref()))?;
    } else {
        text::write(&mut output, &node, process.as_ref())?;
    }
    Ok(io::stdout().write_all(&output)?)
}

/// Loads the topology as a rank would, and returns what this rank shares with each local one.
fn ask_launcher() -> Result<Vec<Vec<Level>>> {
    let mut launcher = modex::detect(LAUNCHER_LIMIT)?;
    Topology::current_from_launcher(|key| launcher.job_value(key))?;
    let (texts, rank) = (launcher.localities().unwrap_or_default(), launcher.local_rank());
    launcher.finalize()?;
    let all: Vec<Locality> = texts.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
    let own = rank.and_then(|rank| all.get(rank as usize));
    Ok(all.iter().filter_map(|other| Some(own?.shared_with(other))).collect())
}
