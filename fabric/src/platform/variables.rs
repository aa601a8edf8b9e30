//! The environment variables that NCCL and libfabric need. None that the user has set is changed.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;

use super::Rules;

/// The variables that are set already, and their values.
pub type Environment = HashMap<String, String>;

/// This process's, to decide by.
pub fn process_environment() -> Environment {
    let text = |text: OsString| text.to_string_lossy().into_owned();
    env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
}

/// The first release of NCCL whose NVLS works over a network plugin, as `ncclGetVersion` gives it.
const NVLS_MENDED: u32 = 21805;

/// What has been found out about NCCL and the network.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// As `ncclGetVersion` gives it, if that was found.
    pub nccl_version: Option<u32>,
    /// Whether the first endpoint orders its writes.
    pub has_write_order: bool,
    /// The path of the [`topology_file`](super::topology_file), if the host needs one.
    pub topology_file: Option<String>,
}

/// What to do to the environment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// The variables to add, with their values.
    pub additions: Vec<(&'static str, String)>,
    /// About a value of the user's that is left alone, and is unsafe.
    pub warning: Option<String>,
}

impl Rules {
    /// The variable that keeps EFA from aborting a process that forks, as data loaders do. It must
    /// be set before libfabric, whose major and minor version this takes, lists its providers.
    pub fn fork_safety(&self, libfabric: (u32, u32), user: &Environment) -> Changes {
        let name = if libfabric < (1, 13) { "RDMAV_FORK_SAFE" } else { "FI_EFA_FORK_SAFE" };
        // With either of these, fork safety makes the provider fail.
        let wants_huge_pages = user.contains_key("RDMAV_HUGEPAGES_SAFE")
            || user.get("FI_EFA_USE_HUGE_PAGE").is_some_and(|value| is_true(value));
        let applies = !self.is_neuron && !wants_huge_pages;
        Changes::adding(applies.then_some((name, "1")), user)
    }

    /// The variables that NCCL reads once its plugin has started.
    pub fn nccl_variables(&self, found: &Findings, user: &Environment) -> Changes {
        if self.is_neuron {
            return Changes::default();
        }
        let has_nvls_bug = found.nccl_version.is_some_and(|version| version < NVLS_MENDED);
        let wanted = (self.tuning.iter().copied())
            .chain(has_nvls_bug.then_some(("NCCL_NVLS_ENABLE", "0")))
            .chain((!found.has_write_order).then_some(("NCCL_PROTO", "simple")))
            .chain(found.topology_file.as_deref().map(|path| ("NCCL_TOPO_FILE", path)));
        let forced = user.get("NCCL_PROTO").filter(|protocols| !allows_only_simple(protocols));
        let warning = forced.filter(|_| !found.has_write_order).map(|protocols| {
            format!(
                "NCCL_PROTO={protocols} allows LL or LL128, which can corrupt data on this \
                 network, since it does not deliver 128 bytes in order; unset it"
            )
        });
        Changes { warning, ..Changes::adding(wanted, user) }
    }
}

impl Changes {
    fn adding<'a>(
        wanted: impl IntoIterator<Item = (&'static str, &'a str)>,
        user: &Environment,
    ) -> Self {
        let unset = wanted.into_iter().filter(|&(name, _)| !user.contains_key(name));
        Self { additions: unset.map(|(name, value)| (name, value.into())).collect(), warning: None }
    }
}

/// As libfabric reads a switch.
fn is_true(value: &str) -> bool {
    ["1", "true", "yes", "on"].iter().any(|word| word.eq_ignore_ascii_case(value))
}

/// Reads `NCCL_PROTO`: a list such as `LL,Simple` or `^LL128`, and then any `;function:list`.
pub(super) fn allows_only_simple(protocols: &str) -> bool {
    let is_simple = |list: &str| {
        let names = list.trim().trim_start_matches('^').split(',').map(str::trim);
        let has = |name| names.clone().any(|listed| listed.eq_ignore_ascii_case(name));
        let low_latency = [has("LL"), has("LL128")];
        if list.trim().starts_with('^') {
            low_latency == [true; 2]
        } else {
            has("Simple") && low_latency == [false; 2]
        }
    };
    let mut lists = protocols.split(';');
    lists.next().is_some_and(is_simple)
        && lists.filter_map(|list| list.split_once(':')).all(|(_, list)| is_simple(list))
}
