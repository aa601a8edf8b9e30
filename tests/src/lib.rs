//! The harness of every crate's tests, and of the benchmarks.
//!
//! [`Launch`], [`with_victims`] and [`Child`] run the calling test again in further processes.
//! [`limited`] gives a test its time limit. [`Job`] runs an MPI program on the Open MPI component:
//!
//! ```no_run
//! use bytelane_tests::{Job, c_program};
//!
//! Job::new(c_program("collectives")).ranks(8).assert_passes();
//! ```
//!
//! `TEST_BTL=vader` runs the same jobs on Open MPI's own transports, which tells a broken test
//! from a broken component. `TEST_PML=ob1` runs them on bytelane's BTL under ob1.

mod btl;
mod build;
mod cma;
mod cuda_aware;
mod guest;
mod hosts;
mod job;
mod launch;
mod matching;
mod mutation;
mod pmi;
mod process;
mod report;
mod rerun;
mod seeds;
mod skip;
mod time_limit;
mod tools;
mod turn;

pub use btl::Btl;
pub use build::{c_library, c_program, compile_c, installed_command, workspace_root};
pub use cma::{Cma, Ranks};
pub use cuda_aware::cuda_aware_open_mpi;
pub use hosts::TwoHosts;
pub use job::Job;
pub use launch::{Launch, Launcher, Rank};
pub use mutation::{fuzz, fuzz_text};
pub use pmi::{die, with_victims};
pub use process::{Outcome, run_with_time_limit};
pub use report::Route;
pub use rerun::{Child, role, test_name, this_test_again};
pub use seeds::for_each_seed;
pub use skip::{find_or_skip, skip, skip_unless_bytelane};
pub use time_limit::{limited, limited_to};
pub use tools::{MEMCHECK, cargo, is_open_mpi_5, mpicc, mpirun, ompi_info, work_dir};
pub use turn::Turn;
