//! `nccl_bench.c`, which streams through the NCCL plugin between two hosts.

use std::path::{Path, PathBuf};

use bytelane_tests::{TwoHosts, compile_c, workspace_root};

use crate::contender::{Contender, on_both};
use crate::figure::Figure;

pub struct NcclPlugin {
    program: PathBuf,
    plugin: PathBuf,
    hosts: TwoHosts,
}

impl NcclPlugin {
    /// The one that was installed with `command`.
    pub fn beside(command: &Path, hosts: TwoHosts) -> Self {
        let program = compile_c(&workspace_root().join("benchmarks/nccl_bench.c"));
        Self { program, plugin: command.with_file_name("../lib/libnccl-net.so"), hosts }
    }

    fn bandwidth(&self, figure: &Figure) -> Result<f64, String> {
        let job = on_both(self.hosts, &self.program).arg(&self.plugin);
        let outcome = job.arg(figure.size.0.to_string()).run();
        let value = outcome.stdout.trim().parse().ok().filter(|_| outcome.succeeded());
        value.ok_or_else(|| format!("nccl_bench failed:\n{outcome}"))
    }
}

impl Contender for NcclPlugin {
    fn name(&self) -> &str {
        "plugin"
    }

    fn measure(&self, figures: &[Figure]) -> Result<Vec<f64>, String> {
        figures.iter().map(|figure| self.bandwidth(figure)).collect()
    }
}
