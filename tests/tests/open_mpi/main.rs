//! Real jobs on the Open MPI component. Each C program describes its own checks.

mod applications;
mod datatypes;
mod failures;
mod floods;
mod many_ranks;
mod progress;
mod rsmpi;
mod settings;
mod sizes;
mod spawning;
mod threads;
mod windows;
