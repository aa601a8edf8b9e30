//! The checks that every transport must pass, built in or not.
//!
//! ```no_run
//! use bytelane::Settings;
//! use bytelane::raw::Engine;
//! use bytelane::transport::conformance;
//!
//! conformance::check("shm", |name| Engine::builder(name, Settings::default()).start());
//! ```

mod atomics;
mod data;
mod delivery;
mod messages;
mod pair;
mod transfers;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use bytelane_modex::ProcessName;

use self::pair::Pair;
use crate::Result;
use crate::raw::Engine;

const TIME_LIMIT: Duration = Duration::from_secs(60);

type Check = fn(&mut Pair);

macro_rules! named {
    ($($module:ident::$check:ident,)*) => {
        &[$((stringify!($check), $module::$check)),*]
    };
}

const CHECKS: &[(&str, Check)] = named![
    messages::every_size_arrives_intact,
    messages::head_and_body_arrive_as_one,
    messages::every_bit_of_the_tag_arrives,
    messages::too_large_a_message_is_refused,
    messages::messages_can_be_released_in_any_order,
    delivery::a_refused_send_loses_nothing,
    delivery::nothing_overtakes_the_backlog,
    delivery::floods_in_both_directions_get_through,
    delivery::a_complete_send_needs_nothing_more_from_its_sender,
    delivery::a_peer_leaves_after_its_last_message,
    transfers::puts_of_every_size_land_exactly,
    transfers::gets_of_every_size_land_exactly,
    transfers::puts_and_gets_need_no_polling_at_the_target,
    transfers::a_flush_ends_every_operation,
    atomics::every_atomic_works_at_both_widths,
    atomics::atomics_need_no_polling_at_the_target,
    atomics::atomics_are_atomic_against_the_targets_cpu,
    atomics::an_atomic_outside_its_region_is_denied,
];

/// Runs every check on the transport called `transport`.
///
/// `start` must start an engine under the name that it is given. Each check gets two fresh ones in
/// this process, or one whose device talks to itself if `transport` is `self`.
///
/// # Panics
/// With the name of the first check that fails, takes over a minute, or finds that its traffic
/// went by another transport.
#[track_caller]
pub fn check(transport: &str, start: impl Fn(ProcessName) -> Result<Engine>) {
    for &(name, check) in CHECKS {
        let pair = Pair::start(transport, &start).map_err(|error| error.to_string());
        if let Err(why) = pair.and_then(|pair| run(name, check, pair)) {
            panic!("transport {transport} fails the check {name}: {why}");
        }
    }
}

/// On a thread of its own, so that the time limit holds even for a transport that blocks.
fn run(name: &str, check: Check, mut pair: Pair) -> Result<(), String> {
    let (running, ended) = mpsc::channel::<()>();
    let body = move || {
        let _running = running;
        check(&mut pair);
        pair.finish();
    };
    let thread = thread::Builder::new().name(name.into()).spawn(body);
    let thread = thread.map_err(|error| format!("cannot start its thread: {error}"))?;
    if ended.recv_timeout(TIME_LIMIT) == Err(RecvTimeoutError::Timeout) {
        return Err(format!("it has not ended after {TIME_LIMIT:?}"));
    }
    thread.join().map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"it panicked").to_string(),
    })
}
