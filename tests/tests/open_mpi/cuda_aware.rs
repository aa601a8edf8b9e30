//! GPU memory, under an Open MPI that was built with CUDA. The stand-in driver's device memory
//! faults when the CPU touches it. `scripts/test --all` runs these, since they download a package.

use std::env;
use std::path::Path;

use bytelane_cuda_stand_in as stand_in;
use bytelane_tests::{
    Btl, Cma, Job, Outcome, TwoHosts, c_program, cuda_aware_open_mpi, is_open_mpi_5, skip,
};

/// With CUDA support on, and a driver to find.
fn job(prefix: &Path, program: impl AsRef<Path>) -> Job {
    job_on(Btl::Bytelane, prefix, program)
}

fn job_on(btl: Btl, prefix: &Path, program: impl AsRef<Path>) -> Job {
    let inherited = env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let driver = stand_in::directory().map_or(inherited, |folder| folder.display().to_string());
    let job = Job::on(btl, program)
        .under_open_mpi(prefix)
        .env("LD_LIBRARY_PATH", &format!("{}/lib:{driver}", prefix.display()))
        .env("OMPI_MCA_opal_cuda_support", "1")
        .env("BYTELANE_REPORT", "1")
        .mca("osc", "rdma");
    // With its default flags, Open MPI 5's self BTL has the CPU write to GPU memory.
    if is_open_mpi_5() { job.mca("btl_self_flags", "send,inplace") } else { job }
}

#[track_caller]
fn assert_only_way(outcome: &Outcome, way: &str) {
    let routes = outcome.assert_success().routes();
    let between_ranks = routes.iter().filter(|route| route.rank != route.peer);
    let ways: Vec<_> =
        between_ranks.flat_map(|route| route.details.split(", GPU memory ").skip(1)).collect();
    assert_eq!(ways, [way; 2], "{outcome}");
}

#[test]
#[ignore = "downloads Open MPI"]
fn messages_are_exact_between_all_kinds_of_memory() {
    let Some(prefix) = cuda_aware_open_mpi() else { return };
    let job = job(&prefix, c_program("gpu_messages"));
    job.assert_passes();
    job.ranks(3).cma(Cma::SwitchedOff).assert_passes();
}

#[test]
#[ignore = "downloads Open MPI"]
fn collectives_are_exact_when_each_rank_has_its_own_kind_of_memory() {
    let Some(prefix) = cuda_aware_open_mpi() else { return };
    job(&prefix, c_program("gpu_messages")).arg("collectives").ranks(4).assert_passes();
}

#[test]
#[ignore = "downloads Open MPI"]
fn windows_are_exact_with_all_kinds_of_memory() {
    let Some(prefix) = cuda_aware_open_mpi() else { return };
    let job = job(&prefix, c_program("gpu_windows")).ranks(3);
    job.assert_passes();
    job.arg("intrinsic").cma(Cma::SwitchedOff).assert_passes();
}

#[test]
#[ignore = "downloads Open MPI"]
fn long_messages_go_by_ipc_on_a_node() {
    let Some(prefix) = cuda_aware_open_mpi() else { return };
    assert_only_way(&job(&prefix, c_program("gpu_messages")).arg("long").run(), "by CUDA IPC");
}

#[test]
#[ignore = "downloads Open MPI"]
fn gpu_memory_is_staged_between_hosts() {
    let Some((prefix, hosts)) = cuda_aware_open_mpi().zip(TwoHosts::or_skip()) else { return };
    let run =
        |program, args: &[&str]| job(&prefix, c_program(program)).args(args).across(hosts).run();
    assert_only_way(&run("gpu_messages", &["long"]), "staged through the host");
    run("gpu_messages", &[]).assert_spanned_hosts(2);
    run("gpu_windows", &[]).assert_spanned_hosts(2);
}

/// Open MPI 4.1 creates none on GPU memory, and has no windows that span BTLs.
#[test]
#[ignore = "downloads Open MPI"]
fn a_window_of_gpu_memory_works_or_is_refused() {
    let Some((prefix, hosts)) = cuda_aware_open_mpi().zip(TwoHosts::or_skip()) else { return };
    let job = job(&prefix, c_program("gpu_window_kinds")).with_fallback(Btl::Tcp);
    let job = job.across(hosts).ranks(4);
    let assert_answers = |job: Job, answer: &str| {
        let outcome = job.run();
        assert_eq!(Vec::from_iter(outcome.assert_success().stdout.lines()), [answer; 4]);
        assert_eq!(outcome.stderr.matches("GPU memory by CUDA IPC").count(), 4, "{outcome}");
    };
    if !is_open_mpi_5() {
        return assert_answers(job, "not created, attached");
    }
    assert_answers(job.clone(), "created, attached");
    assert_answers(job.clone().env("BYTELANE_FABRIC", "off"), "not created, not attached");
    // Only its record tells the first host that the second is out of reach.
    let second_host_off =
        r#"[ "$OMPI_COMM_WORLD_RANK" -lt 2 ] || export BYTELANE_FABRIC=off; exec "$@""#;
    assert_answers(job.through_script(second_host_off), "not created, not attached");
}

/// By IPC, staged on a node, and staged between hosts.
fn assert_follows_the_default_stream(part: &str) {
    let Some(prefix) = cuda_aware_open_mpi() else { return };
    let job = job(&prefix, c_program("gpu_default_stream")).arg(part);
    job.assert_passes();
    job.clone().env("CUDA_STAND_IN_FAIL", "ipc-open").assert_passes();
    TwoHosts::or_skip().inspect(|&hosts| job.across(hosts).assert_passes());
}

#[test]
#[ignore = "downloads Open MPI"]
fn messages_follow_the_default_stream() {
    assert_follows_the_default_stream("messages");
}

#[test]
#[ignore = "downloads Open MPI"]
fn puts_and_gets_follow_the_default_stream_at_both_ends() {
    assert_follows_the_default_stream("windows");
}

#[test]
#[ignore = "downloads Open MPI"]
fn no_call_waits_for_a_kernel_that_it_would_not_on_the_tcp_btl() {
    assert_follows_the_default_stream("kernels");
    let Some(prefix) = cuda_aware_open_mpi() else { return };
    for part in ["messages", "kernels"] {
        job_on(Btl::Tcp, &prefix, c_program("gpu_default_stream")).arg(part).assert_passes();
    }
}

#[test]
#[ignore = "downloads Open MPI"]
fn on_our_pml_a_later_kernel_holds_up_no_other_message() {
    let Some(prefix) = cuda_aware_open_mpi() else { return };
    let job = job(&prefix, c_program("gpu_default_stream")).arg("overlap").pml("bytelane");
    job.assert_passes();
    job.clone().env("CUDA_STAND_IN_FAIL", "ipc-open").assert_passes();
    TwoHosts::or_skip().inspect(|&hosts| job.across(hosts).assert_passes());
}

/// Open MPI turns its support off on such a rank, as the tcp BTL starts.
#[test]
#[ignore = "downloads Open MPI"]
fn a_rank_without_a_driver_understands_the_others() {
    let Some(prefix) = cuda_aware_open_mpi() else { return };
    let hide_driver = r#"[ "$OMPI_COMM_WORLD_RANK" = 1 ] && LD_LIBRARY_PATH=$1/lib; exec "$0""#;
    let job = job(&prefix, "sh").args(["-c", hide_driver]).args([c_program("collectives"), prefix]);
    job.with_fallback(Btl::Tcp).assert_passes();
}

#[test]
#[ignore = "downloads Open MPI"]
fn with_support_off_no_part_of_cuda_is_loaded() {
    if is_open_mpi_5() {
        return skip("Open MPI 5's own components load the driver");
    }
    let Some(prefix) = cuda_aware_open_mpi() else { return };
    let loads_driver = |support| {
        let job = job(&prefix, c_program("pair")).env("OMPI_MCA_opal_cuda_support", support);
        let outcome = job.env("LD_DEBUG", "files").run();
        outcome.assert_success().stderr.contains("file=libcuda.so.1")
    };
    assert_eq!([loads_driver("0"), loads_driver("1")], [false, true]);
}
