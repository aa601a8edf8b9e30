//! The component is a guest in the program's process, whose own arrangements work as on stock.

use std::time::Duration;

use bytelane_tests::{
    Job, c_program, is_open_mpi_5, mpicc, run_with_time_limit, work_dir, workspace_root,
};

/// Loopback reports no speed, like the NICs of many virtual machines.
fn on_each_transport(job: Job) -> [Job; 2] {
    let on_network = job.clone().env("BYTELANE_SHARED_MEMORY", "off");
    [job, on_network.env("BYTELANE_INTERFACES", "lo")]
}

#[test]
fn traps_timers_thread_local_data_and_exit_handlers_work() {
    let mut job = Job::new(c_program("habits")).ranks(4);
    if is_open_mpi_5() {
        // Its own PMIx starts libxml2, which traps.
        job = job.env("HWLOC_LIBXML", "0");
    }
    let [local, remote] = on_each_transport(job);
    local.assert_passes();
    remote.assert_passes();
    // Then its destructor runs before the component's.
    remote.arg("libfabric.so.1").assert_passes();
}

#[test]
fn thread_sanitizer_reports_nothing() {
    let (program, mut compiler) = (work_dir().join("collectives-tsan"), mpicc());
    let source = workspace_root().join("tests/programs/collectives.c");
    compiler.args(["-g", "-fsanitize=thread", "-o"]).args([&program, &source]);
    run_with_time_limit(compiler, Duration::from_secs(60)).assert_success();
    // Older sanitizers fail under newer kernels' address randomisation.
    let mut job = Job::new("setarch").arg("-R").arg(&program).ranks(3);
    if is_open_mpi_5() {
        // Its own PMIx wants an address that the sanitizer has taken.
        job = job.env("PMIX_MCA_gds", "hash");
    }
    on_each_transport(job).iter().for_each(Job::assert_passes);
}
