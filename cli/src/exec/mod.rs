//! `bytelane exec`.

mod mca;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fmt};

use anyhow::{Result, ensure};
use bytelane::modex::{self, LocalRank};
use bytelane_hwloc::{Gpu, IndexSet};

use crate::columns::join;
use crate::node::{self, NodeOptions, PlanOptions};

const NICS: &str = "BYTELANE_NICS";
const PLUGINS: &str = "HWLOC_PLUGINS_PATH";

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Print what this rank gets
    #[arg(long)]
    show: bool,
    /// Leave the binding, the GPUs and the NICs as they are, and only select the component
    #[arg(long, conflicts_with_all = ["show", "PlanOptions", "NodeOptions"])]
    no_placement: bool,
    /// Divide this process's binding, which all ranks of the node have
    #[arg(long, hide = true)]
    within_binding: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    plan: PlanOptions,
    #[command(flatten)]
    node: NodeOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let rank = LocalRank::from_env()?;
    let program = Path::new(&options.command[0]);
    // Like mpirun, and unlike a shell, look in the current folder too.
    let here = Path::new(".").join(program);
    let is_only_here = which::which(program).is_err() && here.is_file();
    let mut command = Command::new(if is_only_here { &here } else { program });
    command.arg0(program).args(&options.command[1..]);

    if !options.no_placement {
        place(options, rank, &mut command)?;
    }
    match mca::selection() {
        Ok(variables) => _ = command.envs(variables),
        Err(missing) if rank.is_none_or(|rank| rank.index == 0) => crate::tell(&missing),
        Err(_) => {}
    }
    Err(replace_with(command))
}

/// Binds this process, and sets the program's variables.
fn place(options: &Options, rank: Option<LocalRank>, command: &mut Command) -> Result<()> {
    ensure!(
        rank.is_some() || modex::detected_kind()? == crate::NO_LAUNCHER,
        "this launcher does not say which of its node's ranks a process is; set LOCAL_RANK and \
         LOCAL_WORLD_SIZE, or use --no-placement"
    );
    let (index, count) = rank.map_or((0, 1), |rank| (rank.index, rank.count));
    if !options.show && !options.node.names_a_description() {
        do_without_plugins(command);
    }
    let node = node::as_this_process_sees(options.node.load()?);
    let jobs_cpus = match rank {
        Some(rank) if !options.within_binding => slurms_cpus(rank)?,
        _ => node::binding_on(&node)?,
    };
    let plan = node.place(count, &options.plan.resolve(jobs_cpus))?;
    let own = &plan.ranks[index as usize];
    bytelane_hwloc::bind(&own.cpus)?;
    // Otherwise Open MPI 4 discovers the topology in every rank, only to find that out.
    command.env("OMPI_MCA_orte_bound_at_launch", "1");

    for (name, value) in Gpu::variables_to_show(&own.gpus) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let nics = join(own.nics.iter().filter(|nic| nic.is_fabric()).map(|nic| nic.pci), ",");
    let threads = options.plan.threads.map(|count| count.to_string()).unwrap_or_default();
    for (name, value) in [(NICS, nics), ("OMP_NUM_THREADS", threads)] {
        if !value.is_empty() && env::var_os(name).is_none_or(|own| own.is_empty()) {
            command.env(name, value);
        }
    }
    if options.show {
        let gpus = join(own.gpus.iter().map(|gpu| node::gpu_label(&node, gpu)), ",");
        let nics = join(own.nics.iter().map(|nic| nic.pci), ",");
        crate::tell(&format!(
            "local rank {index} of {count}: CPUs {}, NUMA {}, GPUs [{gpus}], NICs [{nics}]: {}",
            own.cpus, own.numa, own.reason
        ));
    }
    Ok(())
}

/// hwloc's plugins take longer to load than a small node does to discover. They add only the names of
/// devices, and a parser for files that were edited by hand.
fn do_without_plugins(command: &mut Command) {
    if [PLUGINS, "HWLOC_XMLFILE"].iter().all(|name| env::var_os(name).is_none()) {
        // SAFETY: this process has one thread.
        unsafe { env::set_var(PLUGINS, "") };
        command.env_remove(PLUGINS);
    }
}

/// Without cgroups, the masks of its tasks are all that shows which CPUs a step was given.
fn slurms_cpus(rank: LocalRank) -> Result<Option<IndexSet>> {
    let is_masks = env::var("SLURM_CPU_BIND_TYPE").is_ok_and(|kind| kind.starts_with("mask_cpu"));
    let list = env::var("SLURM_CPU_BIND_LIST").unwrap_or_default();
    if !rank.variable.starts_with("SLURM") || !is_masks || list.is_empty() {
        return Ok(None);
    }
    let masks: Vec<_> = list.split(',').map(IndexSet::from_mask).collect::<Result<_, _>>()?;
    Ok(Some(masks.iter().flat_map(IndexSet::iter).collect()))
}

/// Becomes the program, so that signals and the exit status are its own. Returns only on failure.
pub fn replace_with(mut command: Command) -> anyhow::Error {
    let cause = command.exec();
    CannotRun { program: command.get_program().into(), cause }.into()
}

#[derive(Debug)]
pub struct CannotRun {
    program: OsString,
    cause: io::Error,
}

impl CannotRun {
    /// As a shell's.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.cause.kind() == ErrorKind::NotFound { 127 } else { 126 })
    }
}

impl fmt::Display for CannotRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { program, cause } = self;
        write!(f, "cannot run {program:?}: {cause}; name an executable file that every node has")
    }
}

impl std::error::Error for CannotRun {}
