//! Runs the `bytelane` command as a user would, under real launchers.

mod bad_input;
mod bench;
mod doctor;
mod exec;
mod gpu;
mod info;
mod launchers;
mod like_mpirun;
#[path = "../../../hwloc/tests/topology/machine.rs"]
mod machine;
mod manual;
mod output;
mod place;
mod placed_transports;
mod profile;
mod real_machines;
mod run;
mod run_job;
mod status;
mod topology_files;
