//! The examples check their own results. These tests check that every rank got that far.

use bytelane_tests::{Btl, Cma, Job, Launch, Launcher, Outcome};

use crate::sizes;

pub const PING_PONG: &str = env!("CARGO_BIN_EXE_ping_pong");
pub const HALO: &str = env!("CARGO_BIN_EXE_halo");
const RSMPI_EXCHANGE: &str = env!("CARGO_BIN_EXE_rsmpi_exchange");
const TOKIO_TASK: &str = env!("CARGO_BIN_EXE_tokio_task");

#[track_caller]
fn assert_prints(outcome: &Outcome, text: &str) {
    assert!(outcome.assert_success().stdout.contains(text), "`{text}` is missing from {outcome}");
}

fn halo_verdict(rank: usize, threads: &str) -> String {
    format!("rank {rank} equals the serial result, bit for bit (threads: {threads})")
}

pub fn ping_pong_echoes_every_size(launcher: Launcher) {
    for &ranks in sizes(launcher) {
        let Some(outcome) = Launch::new(launcher, ranks).run(PING_PONG) else { return };
        for peer in 1..ranks {
            for size in [8, 4096, 1 << 20] {
                assert_prints(&outcome, &format!("rank {peer} echoed {size} bytes"));
            }
        }
    }
}

#[test]
fn ping_pong_alone_asks_for_a_launcher() {
    let Some(outcome) = Launch::new(Launcher::Direct, 1).run(PING_PONG) else { return };
    assert!(!outcome.succeeded() && outcome.stderr.contains("mpirun -n 2"), "{outcome}");
}

pub fn halo_equals_the_serial_result(launcher: Launcher) {
    for &ranks in sizes(launcher) {
        for threads in ["1", "3"] {
            let launch = Launch::new(launcher, ranks).env("BYTELANE_DEVICES", threads);
            let Some(outcome) = launch.run(HALO) else { return };
            (0..ranks).for_each(|rank| assert_prints(&outcome, &halo_verdict(rank, threads)));
        }
    }
}

pub fn halo_runs_on_ranks_with_different_device_counts(launcher: Launcher) {
    let counts = ["2", "1", "5"].into_iter().enumerate();
    let launch = counts.clone().fold(Launch::new(launcher, 3), |launch, (rank, count)| {
        launch.env_of_rank(rank, "BYTELANE_DEVICES", count)
    });
    let Some(outcome) = launch.run(HALO) else { return };
    counts.for_each(|(rank, count)| assert_prints(&outcome, &halo_verdict(rank, count)));
}

pub fn rsmpi_exchange_agrees_with_mpi(launcher: Launcher) {
    for &ranks in sizes(launcher) {
        let Some(outcome) = Launch::new(launcher, ranks).run(RSMPI_EXCHANGE) else { return };
        for rank in 0..ranks {
            let half = ["even", "odd"][rank % 2];
            assert_prints(&outcome, &format!("rank {rank} of the world got the same"));
            assert_prints(&outcome, &format!("rank {} of the {half} ranks got the same", rank / 2));
        }
    }
}

#[test]
fn rsmpi_allocator_needs_no_kernel_copy_and_no_fallback() {
    let job = Job::on(Btl::Bytelane, env!("CARGO_BIN_EXE_rsmpi_allocator")).ranks(3);
    let outcome = job.cma(Cma::SwitchedOff).env("BYTELANE_REPORT", "1").run();
    assert_prints(&outcome, "rank 0 got 1048576 numbers from rank 2");
    let by_memcpy = outcome.stderr.matches("transfers 1 (4194304 B), fallbacks 0");
    assert_eq!(by_memcpy.count(), 3, "{outcome}");
}

pub fn tokio_task_awaits_every_tick(launcher: Launcher) {
    for &ranks in sizes(launcher) {
        let Some(outcome) = Launch::new(launcher, ranks).run(TOKIO_TASK) else { return };
        (0..ranks).for_each(|rank| assert_prints(&outcome, &format!("rank {rank} awaited 10")));
    }
}

pub fn the_programs_on_communicators_check_out(launcher: Launcher) {
    let ranks = *sizes(launcher).last().unwrap();
    for (program, verdict) in [
        (env!("CARGO_BIN_EXE_sample_sort"), "keys, in order"),
        (env!("CARGO_BIN_EXE_bfs"), "equals the serial search"),
        (env!("CARGO_BIN_EXE_cg"), "has the solution"),
    ] {
        let Some(outcome) = Launch::new(launcher, ranks).run(program) else { return };
        assert_eq!(outcome.assert_success().stdout.matches(verdict).count(), ranks, "{outcome}");
    }
}

#[test]
fn the_report_is_printed_only_when_asked_for() {
    for (setting, lines) in [("0", 0), ("1", 1)] {
        let launch = Launch::new(Launcher::Mpirun, 2).env("BYTELANE_REPORT", setting);
        let Some(outcome) = launch.run(PING_PONG) else { return };
        for start in ["bytelane: rank 0 -> rank 1 (", "bytelane: rank 1 -> rank 0 ("] {
            let printed = outcome.assert_success().stderr.lines();
            let reports = printed.filter(|line| line.starts_with(start) && line.contains("): shm"));
            assert_eq!(reports.count(), lines, "{outcome}");
        }
    }
}
