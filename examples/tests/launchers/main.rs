//! The examples and the safe API, under real launchers.
//!
//! The Slurm tests need a cluster:
//! `scripts/with-slurm cargo test --workspace -- --ignored slurm`.

mod beside_mpi;
mod communicators;
mod devices;
mod endings;
mod examples;
mod joining;
mod two_hosts;

use bytelane_tests::Launcher;

/// Makes a module of tests, each of which calls the function of its name with the launcher.
macro_rules! under {
    ($(#[$ignore:meta])? $name:ident, $launcher:ident: $($module:ident::$test:ident),+ $(,)?) => {
        mod $name {
            under!(@tests [$($ignore)?] $launcher: $($module::$test),+);
        }
    };
    (@tests $ignore:tt $launcher:ident: $($module:ident::$test:ident),+) => {
        $(under!(@test $ignore $launcher $module $test);)+
    };
    (@test [$($ignore:meta)?] $launcher:ident $module:ident $test:ident) => {
        #[test]
        $(#[$ignore])?
        fn $test() {
            crate::$module::$test(bytelane_tests::Launcher::$launcher);
        }
    };
}

/// As `under`, with the tests that every launcher must pass.
macro_rules! all_under {
    ($(#[$ignore:meta])? $name:ident, $launcher:ident $(: $($more:tt)+)?) => {
        under!($(#[$ignore])? $name, $launcher:
            examples::ping_pong_echoes_every_size,
            examples::halo_equals_the_serial_result,
            examples::halo_runs_on_ranks_with_different_device_counts,
            examples::tokio_task_awaits_every_tick,
            examples::the_programs_on_communicators_check_out,
            endings::one_ranks_failure_ends_the_job,
            devices::there_is_one_without_threads,
            devices::unbound_ranks_divide_the_cores,
            joining::the_launcher_is_recognised,
            joining::an_absent_rank_gives_an_error_after_the_time_limit,
            $($($more)+)?
        );
    };
}

all_under!(hydra, Hydra);
all_under!(
    #[ignore = "needs scripts/with-slurm"]
    slurm_pmi2,
    SrunPmi2
);

// Open MPI itself runs only under PMIx, or alone.
all_under!(mpirun, Mpirun:
    examples::rsmpi_exchange_agrees_with_mpi,
    joining::one_bad_setting_fails_join_mpi_on_every_rank,
);
all_under!(#[ignore = "needs scripts/with-slurm"] slurm_pmix, SrunPmix:
    examples::rsmpi_exchange_agrees_with_mpi,
    joining::one_bad_setting_fails_join_mpi_on_every_rank,
);

under!(mpirun_on_two_hosts, MpirunOnTwoHosts:
    examples::ping_pong_echoes_every_size,
    examples::halo_equals_the_serial_result,
    examples::halo_runs_on_ranks_with_different_device_counts,
    examples::rsmpi_exchange_agrees_with_mpi,
    examples::tokio_task_awaits_every_tick,
    examples::the_programs_on_communicators_check_out,
    endings::one_ranks_failure_ends_the_job,
    joining::the_launcher_is_recognised,
    joining::an_absent_rank_gives_an_error_after_the_time_limit,
    joining::one_bad_setting_fails_join_mpi_on_every_rank,
);

under!(no_launcher, Direct:
    examples::halo_equals_the_serial_result,
    examples::rsmpi_exchange_agrees_with_mpi,
    examples::tokio_task_awaits_every_tick,
    examples::the_programs_on_communicators_check_out,
    endings::one_ranks_failure_ends_the_job,
    devices::there_is_one_without_threads,
    devices::unbound_ranks_divide_the_cores,
    joining::the_launcher_is_recognised,
);

/// The job sizes to try.
fn sizes(launcher: Launcher) -> &'static [usize] {
    match launcher {
        Launcher::Direct => &[1],
        Launcher::MpirunOnTwoHosts => &[2, 4],
        _ => &[2, 3],
    }
}
