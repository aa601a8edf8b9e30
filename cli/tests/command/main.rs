//! Runs the `bytelane` command as a user would, under real launchers.

mod bad_input;
mod bench;
mod info;
mod launchers;
mod output;
mod run;
