//! Whether the user has told Open MPI where in a node the ranks go.

use super::line::{Application, lists};
use super::parameters::Parameters;

const BINDING_OPTIONS: &str = "bind-to bind-to-core bind-to-socket rf rankfile cpu-list cpu-set \
    cpus-per-proc cpus-per-rank";

/// The last two are Open MPI 5's.
const BINDING_PARAMETERS: &str = "hwloc_base_binding_policy hwloc_base_bind_to_core \
    hwloc_base_bind_to_socket hwloc_base_cpu_list hwloc_base_cpu_set hwloc_base_slot_list \
    rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank rmaps_rank_file_path orte_rankfile \
    hwloc_default_binding_policy hwloc_default_cpu_list";

const POLICY_OPTIONS: &str = "map-by rank-by ppr";
const POLICY_PARAMETERS: &str = "rmaps_base_mapping_policy rmaps_base_ranking_policy \
    rmaps_base_pattern rmaps_ppr_pattern rmaps_default_mapping_policy rmaps_default_ranking_policy";

/// What a policy can deal ranks to within a node. Any start of a name serves.
const PARTS: [&str; 10] = [
    "hwthread", "core", "l1cache", "l2cache", "l3cache", "socket", "package", "numa", "board",
    "dist",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    Open,
    /// mpirun would bind each rank to the part that it is mapped to.
    Mapped,
    Bound,
}

impl Layout {
    pub fn of(applications: &[Application], parameters: &Parameters) -> Self {
        let flags = |names| applications.iter().flat_map(move |it| it.flags(names));
        let given =
            |names: &'static str| names.split_whitespace().filter_map(|name| parameters.get(name));
        let is_on = |value: &str| !lists("0 false no", &value.to_lowercase());
        // For a list, 0 is a CPU.
        let is_list =
            given("hwloc_base_cpu_list hwloc_base_cpu_set hwloc_default_cpu_list").next().is_some();
        if flags(BINDING_OPTIONS).next().is_some()
            || given(BINDING_PARAMETERS).any(is_on)
            || is_list
        {
            return Self::Bound;
        }
        let on_line =
            flags(POLICY_OPTIONS).map(|flag| flag.value().to_string_lossy().to_lowercase());
        let policies = on_line.chain(given(POLICY_PARAMETERS).map(str::to_lowercase));
        let shorthands = flags("bycore bysocket npersocket").map(|_| Self::Mapped);
        policies.map(|policy| Self::under(&policy)).chain(shorthands).max().unwrap_or(Self::Open)
    }

    fn under(policy: &str) -> Self {
        let of_word = |word: &str| match word {
            _ if word.starts_with("pe=") || word.starts_with("pe-list=") || word == "rankfile" => {
                Self::Bound
            }
            _ if word.len() > 1 && PARTS.iter().any(|part| part.starts_with(word)) => Self::Mapped,
            _ => Self::Open,
        };
        policy.split([':', ',']).map(of_word).max().unwrap_or(Self::Open)
    }
}

#[cfg(test)]
mod tests {
    use super::super::line::parse;
    use super::super::line::tests::words;
    use super::*;

    #[test]
    fn a_binding_or_a_mapping_is_noticed_only_among_mpiruns_options() {
        for (line, layout) in [
            ("--bind-to core app", Layout::Bound),
            ("--map-by ppr:2:socket:PE=4 app", Layout::Bound),
            ("--map-by=rankfile:file=ranks app", Layout::Bound),
            ("-mca hwloc_base_binding_policy none app", Layout::Bound),
            ("-mca hwloc_base_cpu_list 0 app", Layout::Bound),
            ("--prtemca hwloc_default_binding_policy core app", Layout::Bound),
            ("--map-by NUMA:span app", Layout::Mapped),
            ("-n 1 app : --npersocket 1 app", Layout::Mapped),
            ("-x OMPI_MCA_rmaps_base_mapping_policy=ppr:1:sock app", Layout::Mapped),
            ("--map-by ppr:4:node:oversubscribe --mca hwloc_base_bind_to_core 0 app", Layout::Open),
            ("--map-by slot app --bind-to core", Layout::Open),
        ] {
            let applications = parse(&words(line)).unwrap();
            assert_eq!(
                Layout::of(&applications, &Parameters::of_the_user(&applications)),
                layout,
                "{line}"
            );
        }
    }
}
