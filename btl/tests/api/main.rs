//! The safe API, as a program sees it.

/// Like `assert!(matches!(..))`, but shows the value.
macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            other => panic!("{other:?} does not match {}", stringify!($pattern $(if $guard)?)),
        }
    };
}

mod bursts;
mod collectives;
mod counters;
mod deadlocks;
mod deaths;
mod devices;
mod forks;
mod leaving;
mod limits;
mod messages;
mod order;
mod ownership;
mod pressure;
#[path = "../common/ranks.rs"]
mod ranks;
mod regions;
mod rma;
mod sleeping;
mod support;
mod timeouts;
