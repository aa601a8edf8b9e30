//! Jobs of separate processes, under real launchers.
//!
//! The Slurm tests need a cluster:
//! `scripts/with-slurm cargo test --workspace -- --ignored slurm`.

#[cfg(feature = "pmix")]
mod beside_mpi;
mod orphans;
mod scenarios;
mod two_nodes;

use std::time::Duration;

use bytelane_modex::{detect, detected_kind};
use bytelane_tests::{Launch, Launcher};
use scenarios::LIMIT;

/// A way to start a job.
struct Starter {
    /// The launcher and its options, separated by spaces.
    command: &'static str,
    /// What the library should take it for.
    kind: &'static str,
}

impl Starter {
    fn job(&self, ranks: usize) -> Launch {
        Launch::new(Launcher::Other(self.command), ranks).time_limit(Duration::from_secs(90))
    }

    /// Checks that `rank` returns in each process, and that the job ends in order.
    fn run(&self, ranks: usize, rank: impl FnOnce()) {
        self.job(ranks).answers(|| {
            rank();
            "done".into()
        });
    }
}

const MPIRUN: Starter = Starter {
    command: "mpirun.openmpi --oversubscribe --bind-to none --mca oob_tcp_if_include lo",
    kind: "pmix",
};
const HYDRA: Starter =
    Starter { command: "mpiexec.hydra -iface lo -hosts localhost", kind: "pmi-1" };
const HYDRA_PORT: Starter =
    Starter { command: "mpiexec.hydra -iface lo -hosts localhost -pmi-port", kind: "pmi-1" };
#[cfg(feature = "pmix")]
const SRUN_PMIX: Starter = Starter { command: "srun --mpi=pmix", kind: "pmix" };
const SRUN_PMI2: Starter = Starter { command: "srun --mpi=pmi2", kind: "pmi-1" };

/// Makes one test of each listed function, which it calls with `$launch`.
macro_rules! tests {
    ($launch:expr, [$($ignore:meta)?], $module:ident::{$first:ident $(, $rest:ident)*}) => {
        #[test]
        $(#[$ignore])?
        fn $first() {
            crate::$module::$first(&$launch);
        }
        tests!($launch, [$($ignore)?], $module::{$($rest),*});
    };
    ($launch:expr, $ignore:tt, $module:ident::{}) => {};
}

macro_rules! on_one_node {
    ($name:ident, $launch:ident $(, $ignore:meta)?) => {
        mod $name {
            tests!(crate::$launch, [$($ignore)?], scenarios::{
                ranks_exchange_records,
                each_job_has_its_own_id,
                a_record_outlasts_its_rank,
                a_missing_record_is_reported_at_once,
                an_absent_rank_times_out,
                a_fence_resumes_after_a_time_out,
                misuse_is_an_error
            });
        }
    };
}

macro_rules! on_two_nodes {
    ($name:ident, $launch:ident) => {
        mod $name {
            tests!(crate::two_nodes::$launch, [], two_nodes::{
                records_cross_nodes,
                a_missing_remote_record_is_reported_in_time,
                a_lookup_on_a_node_that_has_finished_ends_in_time
            });
        }
    };
}

macro_rules! when_killed {
    ($name:ident, $launch:expr) => {
        mod $name {
            tests!($launch, [], orphans::{
                a_rank_ends_with_its_launcher_and_its_child_does_not,
                a_rank_that_has_left_outlives_its_launcher
            });
        }
    };
}

on_one_node!(hydra, HYDRA);
on_one_node!(hydra_port, HYDRA_PORT);
on_one_node!(slurm_pmi2, SRUN_PMI2, ignore = "needs scripts/with-slurm");
on_two_nodes!(hydra_two_nodes, HYDRA);
when_killed!(hydra_killed, crate::HYDRA);
when_killed!(hydra_port_killed, crate::HYDRA_PORT);

#[cfg(feature = "pmix")]
on_one_node!(mpirun, MPIRUN);
#[cfg(feature = "pmix")]
on_one_node!(slurm_pmix, SRUN_PMIX, ignore = "needs scripts/with-slurm");
#[cfg(feature = "pmix")]
on_two_nodes!(mpirun_two_nodes, MPIRUN);
#[cfg(feature = "pmix")]
when_killed!(mpirun_killed, crate::MPIRUN);
#[cfg(feature = "pmix")]
when_killed!(second_daemon_killed, crate::two_nodes::MPIRUN);

#[test]
fn without_a_launcher_each_job_has_one_rank_and_pmix_stays_unloaded() {
    assert_eq!(detected_kind(), Ok("in-process"));
    let mut launcher = scenarios::join();
    assert_eq!((launcher.size(), launcher.local_size()), (1, 1));
    scenarios::check_every_record(&mut *launcher);
    assert_ne!(detect(LIMIT).unwrap().name(), launcher.name());

    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(!mappings.contains("libpmix"));
}

#[test]
#[cfg(not(feature = "pmix"))]
fn mpirun_asks_for_the_pmix_feature() {
    MPIRUN.run(2, || {
        let message = detect(LIMIT).err().unwrap().to_string();
        assert!(message.contains("`pmix` feature"), "{message}");
    });
}

#[test]
#[ignore = "needs scripts/with-slurm"]
fn slurm_without_pmi_gives_the_remedy() {
    let srun = Starter { command: "srun --mpi=none", kind: "none" };
    srun.run(2, || {
        let message = detect(LIMIT).err().unwrap().to_string();
        assert!(message.contains("srun --mpi=pmix"), "{message}");
    });
}

#[test]
#[cfg(feature = "pmix")]
fn stale_pmix_variables_give_the_remedy() {
    let no_server = Starter {
        command: "mpiexec.hydra -iface lo -hosts localhost \
                  -genv PMIX_NAMESPACE stale -genv PMIX_RANK 0",
        kind: "pmix",
    };
    no_server.run(1, || {
        let message = detect(LIMIT).err().unwrap().to_string();
        assert!(message.contains("unset PMIX_NAMESPACE"), "{message}");
    });
}
