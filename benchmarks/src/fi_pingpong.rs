//! libfabric's own ping-pong, between two hosts.

use std::path::Path;

use bytelane_tests::{TwoHosts, workspace_root};

use crate::contender::{Contender, on_both};
use crate::figure::Figure;

/// It does not warm up, so there are enough to make the first ones count for little.
const ROUND_TRIPS: &str = "20000";

pub struct FiPingpong {
    pub provider: String,
    hosts: TwoHosts,
}

impl FiPingpong {
    /// Uses the provider that the `bytelane` command reports between these hosts.
    pub fn on_provider_of(command: &Path, hosts: TwoHosts) -> Result<Self, String> {
        let job = on_both(hosts, command).env("BYTELANE_REPORT", "1");
        let outcome = job.args(["bench", "latency", "--size", "8", "--time", "10ms"]).run();
        let route = outcome.routes().into_iter().find(|route| route.transport == "fabric");
        let (provider, _) = route
            .and_then(|route| route.details.split_once(" on "))
            .ok_or_else(|| format!("bytelane bench reported no provider:\n{outcome}"))?;
        Ok(Self { provider: provider.into(), hosts })
    }

    fn latency(&self, figure: &Figure) -> Result<f64, String> {
        let outcome = on_both(self.hosts, &workspace_root().join("benchmarks/fi_pingpong_rank.sh"))
            .args(["-p", &self.provider, "-e", "rdm", "-d", "eth1"])
            .args(["-I", ROUND_TRIPS, "-S", &figure.size.0.to_string()])
            .run();
        let value = read_latency(&outcome.stdout).filter(|_| outcome.succeeded());
        value.ok_or_else(|| format!("fi_pingpong failed:\n{outcome}"))
    }
}

impl Contender for FiPingpong {
    fn name(&self) -> &str {
        "libfabric"
    }

    fn measure(&self, figures: &[Figure]) -> Result<Vec<f64>, String> {
        figures.iter().map(|figure| self.latency(figure)).collect()
    }
}

/// A transfer is half a round trip.
fn read_latency(table: &str) -> Option<f64> {
    let mut lines = table.lines().map(str::split_whitespace);
    let (_, value) = lines.next()?.zip(lines.next()?).find(|&(name, _)| name == "usec/xfer")?;
    value.parse().ok()
}
