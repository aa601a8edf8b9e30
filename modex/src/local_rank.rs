//! A process's position on its node, as launchers state it in the environment.

use crate::environment::Environment;
use crate::{Error, Result};

/// The variables for the index and the count. A launcher that runs inside another comes first.
const VARIABLES: [(&str, &str); 6] = [
    // torchrun
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    // Hydra: MPICH and Intel MPI
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ("PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"),
];

/// Unlike SLURM_TASKS_PER_NODE, it is not set in an `sbatch` or `salloc` shell.
const SLURM_COUNTS: &str = "SLURM_STEP_TASKS_PER_NODE";

/// Which of its node's ranks a process is. Finding out takes no connection to the launcher, of which
/// a rank has only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalRank {
    /// From 0, and below `count`.
    pub index: u32,
    /// How many ranks the node has.
    pub count: u32,
    /// The variable that gave the index.
    pub variable: &'static str,
}

impl LocalRank {
    /// None if no known launcher's variables are set.
    pub fn from_env() -> Result<Option<Self>> {
        Self::from(&Environment::PROCESS)
    }

    fn from(environment: &Environment<'_>) -> Result<Option<Self>> {
        let pair = VARIABLES.iter().find(|pair| environment.has(pair.0) && environment.has(pair.1));
        let (variable, count) = match (pair, environment.text(SLURM_COUNTS)) {
            (Some(&(index, count)), _) => (index, environment.number(count)?),
            (None, Some(counts)) if !environment.has("SLURM_PTY_PORT") => {
                ("SLURM_LOCALID", slurm_count(&counts, environment.number("SLURM_NODEID")?)?)
            }
            _ => return Ok(None),
        };
        match environment.number(variable)? {
            index if index < count => Ok(Some(Self { index, count, variable })),
            index => Err(Error::Launcher(format!(
                "{variable} is {index}, but the node has only {count} ranks; check that no wrapper \
                 script changes the launcher's variables"
            ))),
        }
    }
}

/// Picks one node's count from a list such as `4(x2),3`.
fn slurm_count(counts: &str, node: usize) -> Result<u32> {
    let runs = counts.split(',').map_while(|run| {
        let (count, nodes) = run.trim_end_matches(')').split_once("(x").unwrap_or((run, "1"));
        Some(std::iter::repeat_n(count.parse().ok()?, nodes.parse().ok()?))
    });
    runs.flatten().nth(node).ok_or_else(|| {
        Error::Launcher(format!(
            "{SLURM_COUNTS} is {counts:?}, which has no count for node {node}; check that no \
             wrapper script changes Slurm's variables"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(variables: &str) -> Result<Option<(u32, u32)>> {
        let rank = Environment::with(variables, LocalRank::from)?;
        Ok(rank.map(|rank| (rank.index, rank.count)))
    }

    #[test]
    fn the_innermost_launcher_is_believed() {
        let slurm = "SLURM_STEP_TASKS_PER_NODE=4(x2),3 SLURM_LOCALID=2 SLURM_NODEID";
        assert_eq!(position(&format!("{slurm}=1")), Ok(Some((2, 4))));
        assert_eq!(position(&format!("{slurm}=2")), Ok(Some((2, 3))));
        let hydra = format!("{slurm}=0 MPI_LOCALRANKID=5 MPI_LOCALNRANKS=6");
        assert_eq!(position(&hydra), Ok(Some((5, 6))));
        assert_eq!(position("SLURM_LOCALID=0 SLURM_TASKS_PER_NODE=4 LOCAL_RANK=1"), Ok(None));
    }

    #[test]
    fn variables_that_disagree_are_named() {
        for (variables, named) in [
            ("LOCAL_RANK=2 LOCAL_WORLD_SIZE=2", "LOCAL_RANK is 2"),
            ("LOCAL_RANK=0 LOCAL_WORLD_SIZE=many", "LOCAL_WORLD_SIZE"),
            ("SLURM_STEP_TASKS_PER_NODE=4(x2) SLURM_LOCALID=0 SLURM_NODEID=2", "node 2"),
        ] {
            let error = position(variables).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }

    #[test]
    fn fuzzed_variables_are_refused_or_place_the_rank_on_its_node() {
        let samples = [
            "SLURM_STEP_TASKS_PER_NODE=4(x2),3 SLURM_LOCALID=2 SLURM_NODEID=2",
            "LOCAL_RANK=1 LOCAL_WORLD_SIZE=2",
        ];
        bytelane_tests::fuzz_text(5000, &samples, |variables| {
            assert!(position(variables).ok().flatten().is_none_or(|(index, count)| index < count));
        });
    }
}
