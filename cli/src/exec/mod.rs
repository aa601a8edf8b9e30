//! `bytelane exec`.

pub mod mca;
mod views;

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fmt};

use anyhow::{Result, ensure};
use bytelane::Settings;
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
    /// Look in these folders for the program first
    #[arg(long, hide = true)]
    search: Option<OsString>,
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
    Settings::from_env()?;
    let (name, arguments) = (&options.command[0], &options.command[1..]);
    let program = find(name, options.search.as_deref(), Path::new("."));
    let mut command = Command::new(program.unwrap_or(name.into()));
    command.arg0(name).args(arguments);
    // mpirun has named this program, and `MPI_INFO_ENV` would say so.
    if env::var_os("OMPI_COMMAND").is_some() {
        // Open MPI 5 leaves the folder in.
        let short = Path::new(name).file_name().filter(|_| env::var_os("PRTE_LAUNCHED").is_none());
        command.env("OMPI_COMMAND", short.unwrap_or(name)).env_remove("OMPI_ARGV");
        command
            .envs((!arguments.is_empty()).then(|| ("OMPI_ARGV", arguments.join(OsStr::new(" ")))));
    }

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

/// Like mpirun, and unlike a shell, it looks in the working folder too.
pub fn find(name: &OsStr, first_folders: Option<&OsStr>, working_folder: &Path) -> Option<PathBuf> {
    let working_folder = std::path::absolute(working_folder).ok()?;
    let (path, last) = (env::var_os("PATH"), Some(working_folder.as_os_str()));
    let lists = [first_folders, path.as_deref(), last].into_iter().flatten();
    let folders = lists.flat_map(env::split_paths).map(|folder| working_folder.join(folder));
    which::which_in(name, env::join_paths(folders).ok(), &working_folder).ok()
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
    let mut wishes = options.plan.resolve(jobs_cpus);
    if let Some(rank) = rank.filter(|_| count > 1 && !wishes.no_gpus && !node.sees_all_gpus()) {
        // If the others stay silent, they most likely see the same.
        wishes.dealt_gpus = views::exchange(rank, node.gpus()).unwrap_or_default();
    }
    let plan = node.place(count, &wishes)?;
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
