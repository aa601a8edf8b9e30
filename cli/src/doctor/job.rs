//! Starts the doctor's jobs. Unless hosts are named, they have two ranks that stay off the network.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::check::Finding;
use super::trial::Trial;
use crate::columns::join;
use crate::mpirun;

/// With these, mpirun would start daemons all over a batch system's allocation.
const ALLOCATION: [&str; 5] =
    ["SLURM_JOBID", "SLURM_JOB_ID", "PBS_ENVIRONMENT", "LSB_JOBID", "PE_HOSTFILE"];

const DAEMONS_INTERFACES: &str = "OMPI_MCA_oob_tcp_if_include";

/// Keeps all traffic on loopback, whichever components Open MPI chooses. UCX keeps its RDMA
/// devices, since they are what makes it win. Open MPI 5 refuses loopback for its daemons, but
/// starts none for one node.
const LOOPBACK: [(&str, &str); 12] = [
    (DAEMONS_INTERFACES, "lo"),
    ("PMIX_MCA_ptl_base_if_include", "lo"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_btl_bytelane_interfaces", "lo"),
    ("OMPI_MCA_btl_bytelane_providers", "auto"),
    ("BYTELANE_INTERFACES", "lo"),
    ("BYTELANE_PROVIDERS", "auto"),
    ("FI_NET_IFACE", "lo"),
    ("FI_SOCKETS_IFACE", "lo"),
    ("FI_TCP_IFACE", "lo"),
    ("FI_UDP_IFACE", "lo"),
    ("UCX_TLS", "^tcp"),
];

pub struct Launcher {
    path: PathBuf,
    version: String,
    this_program: PathBuf,
}

impl Launcher {
    pub fn find() -> Result<Self, Finding> {
        let remedy = "install Open MPI or load its module, or set MPIRUN to its mpirun";
        Self::identify().map_err(|error| Finding::failed(format!("{error:#}"), remedy))
    }

    fn identify() -> Result<Self> {
        let path = mpirun::find("or use only the Rust API and NCCL")?;
        let output = Trial::of(Command::new(&path).arg("--version")).output;
        let version = output.lines().find(|it| it.contains("(Open MPI)") || it.contains("OpenRTE"));
        let version = version.and_then(|line| line.rsplit(' ').next()).with_context(|| {
            let answer = output.lines().next().unwrap_or_default();
            format!("{} is not Open MPI's mpirun; --version says {answer:?}", path.display())
        })?;
        let this_program = env::current_exe().context("cannot find this program's own file")?;
        Ok(Self { version: version.into(), path, this_program })
    }

    pub fn describe(&self) -> Finding {
        Finding::ok(format!("Open MPI {}, {}", self.version, self.path.display()))
    }

    /// The MPI library of the launcher's own installation, or else the system's.
    pub fn libmpi(&self) -> PathBuf {
        const SONAME: &str = "libmpi.so.40";
        let program = self.path.canonicalize().unwrap_or_default();
        let prefix = program.ancestors().nth(2).into_iter();
        let mut own = prefix.flat_map(|it| ["lib", "lib64"].map(|lib| it.join(lib).join(SONAME)));
        own.find(|path| path.is_file()).unwrap_or(SONAME.into())
    }

    /// `mpirun ... bytelane doctor`, which still needs the ranks' role.
    pub fn plain(&self) -> Command {
        let mut command = Command::new(&self.path);
        self.add_job(&mut command);
        command
    }

    /// Likewise through `bytelane run`.
    pub fn through_bytelane_run(&self) -> Command {
        let mut command = Command::new(&self.this_program);
        self.add_job(command.arg("run"));
        command
    }

    /// Likewise with one rank on each host, and the user's own choice of networks.
    pub fn on_hosts(&self, hosts: &[String]) -> Command {
        let mut command = Command::new(&self.this_program);
        command.args(["run", "--no-placement", "--allow-run-as-root", "--host", &hosts.join(",")]);
        command
            .args(["--map-by", "node", "-n", &hosts.len().to_string()])
            .arg(&self.this_program)
            .arg("doctor");
        command
    }

    fn add_job(&self, command: &mut Command) {
        command.args(["--allow-run-as-root", "--oversubscribe", "--host", "localhost:2"]);
        command.args(["-n", "2"]).arg(&self.this_program).arg("doctor").envs(LOOPBACK);
        command.envs([("BYTELANE_REPORT", "1"), ("OMPI_MCA_btl_bytelane_report", "1")]);
        ALLOCATION.iter().for_each(|name| _ = command.env_remove(name));
    }
}

/// Runs a command that the [`Launcher`] gave.
pub fn start(command: &mut Command) -> Trial {
    let trial = Trial::of(command);
    if !trial.output.contains("No network interfaces were found for out-of-band") {
        return trial;
    }
    // The user or the site excludes interfaces, and Open MPI 4 then refuses a list to include.
    let interfaces = fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
    let names = interfaces.filter_map(|entry| entry.file_name().into_string().ok());
    let others = join(names.filter(|name| name != "lo"), ",");
    Trial::of(command.env_remove(DAEMONS_INTERFACES).env("OMPI_MCA_oob_tcp_if_exclude", others))
}
