//! Launches `mpi_bench.c` under an MPI other than the system's Open MPI.
//!
//! A job runs in network namespaces of its own, so it never meets this machine's interfaces.

use std::process::Command;

use bytelane_tests::{TwoHosts, run_with_time_limit, workspace_root};

use super::library::Library;
use crate::contender::{Conditions, Contender, TIME_LIMIT_PER_FIGURE, read_values};
use crate::figure::{Figure, Metric};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// Open MPI 5 with this BTL.
    Ob1 { btl: &'static str },
    /// Open MPI 5 over UCX.
    Ucx,
    /// Whatever MPICH chooses.
    Mpich,
}

pub struct OtherMpi {
    pub name: String,
    pub library: Library,
    pub transport: Transport,
    pub conditions: Conditions,
    pub hosts: Option<TwoHosts>,
}

impl OtherMpi {
    /// Itself, if it can measure anything here.
    pub fn tried(self) -> Result<Self, String> {
        if self.conditions.is_crowded() && self.transport == Transport::Mpich {
            return Err("its ranks never yield, so in a crowd each step takes a time slice".into());
        }
        self.measure(&[Figure::new(Metric::Barrier, 0)]).map(|_| self)
    }

    /// Each library ignores the others' variables.
    fn settings(&self) -> &'static [&'static str] {
        if self.hosts.is_some() {
            // The hosts make Open MPI yield, unless they pin its ranks themselves.
            &["UCX_TLS=self,tcp", "UCX_NET_DEVICES=eth1", "OMPI_MCA_mpi_yield_when_idle=0"]
        } else if self.conditions.no_cma {
            &["UCX_TLS=self,mm", "OMPI_MCA_smsc=^cma", "MPIR_CVAR_CH4_CMA_ENABLE=0"]
        } else {
            &["UCX_TLS=self,sm"]
        }
    }

    fn launcher_options(&self) -> String {
        let open_mpi = |transport: &str| {
            let place = match self.hosts {
                Some(_) => {
                    "--host hosta,hostb --prtemca plm_ssh_agent on --prtemca prte_if_include eth1"
                }
                None => "",
            };
            format!("--allow-run-as-root --bind-to none {place} {transport}")
        };
        match (self.transport, self.hosts) {
            (Transport::Ob1 { btl }, _) => open_mpi(&format!("--mca pml ob1 --mca btl self,{btl}")),
            // Open MPI otherwise declines UCX where there is no InfiniBand.
            (Transport::Ucx, _) => open_mpi(
                "--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any",
            ),
            (Transport::Mpich, None) => "-hosts localhost -iface lo".into(),
            (Transport::Mpich, Some(_)) => {
                "-hosts hosta,hostb -iface eth1 -launcher rsh -launcher-exec on".into()
            }
        }
    }

    fn command(&self, figures: &[Figure]) -> Command {
        let script = |name| workspace_root().join("benchmarks").join(name);
        let mut job = Command::new("env");
        job.args(
            self.library.search_path.iter().map(|it| format!("LD_LIBRARY_PATH={}", it.display())),
        );
        job.args(self.settings()).arg(&self.library.launcher);
        job.args(self.launcher_options().split_whitespace());
        if self.conditions.is_crowded() {
            let ranks = self.conditions.ranks().to_string();
            job.args(["--oversubscribe", "--mca", "mpi_yield_when_idle", "1", "-n", &ranks]);
            job.arg(&self.library.mpi_bench).args(self.conditions.arguments(figures));
        } else {
            // A launcher would bind the first rank of each host to the same core.
            for (separator, core) in [(None, "0"), (Some(":"), "1")] {
                job.args(separator).args(["-n", "1"]).arg(script("on_core.sh")).arg(core);
                job.arg(&self.library.mpi_bench).args(self.conditions.arguments(figures));
            }
        }
        if let Some(hosts) = self.hosts {
            return hosts.around(&job);
        }
        let mut confined = Command::new(script("on_loopback.sh"));
        confined.arg(job.get_program()).args(job.get_args());
        confined
    }
}

impl Contender for OtherMpi {
    fn name(&self) -> &str {
        &self.name
    }

    fn measure(&self, figures: &[Figure]) -> Result<Vec<f64>, String> {
        let time_limit = TIME_LIMIT_PER_FIGURE * figures.len() as u32;
        let outcome = run_with_time_limit(self.command(figures), time_limit);
        read_values(self.name(), &outcome, figures.len())
    }
}
