//! Real jobs on the Open MPI component. Each C program describes its own checks.

mod applications;
mod collectives;
mod cuda_aware;
mod datatypes;
mod failures;
mod finalizing;
mod floods;
mod habits;
mod installing;
mod many_ranks;
mod networks;
mod point_to_point;
mod progress;
mod routes;
mod rsmpi;
mod selection;
mod settings;
mod sizes;
mod soft_roce;
mod spawning;
mod threads;
mod two_hosts;
mod valgrind;
mod windows;
