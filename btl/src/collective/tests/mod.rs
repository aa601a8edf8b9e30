//! Whole groups in one thread, with real slots, simulated messages and seeded timing.

mod critical_path;
mod failures;
mod oracle;
mod simulation;
