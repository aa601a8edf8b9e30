//! Runs the ring, the shared copy, the slots of collectives and the hand-over lock under loom, which tries the interleavings
//! and the stale reads that the memory model allows.

#[path = "../../src/sys/handover.rs"]
#[allow(unused_imports, reason = "it passes a function on to the service thread")]
mod handover;
#[path = "../../src/transport/shm/ring/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the transport uses more of it than the models do")]
mod ring;
#[path = "../../src/transport/shm/shared_copy.rs"]
mod shared_copy;
#[path = "../../src/collective/slots.rs"]
#[allow(dead_code, reason = "collectives use more of it than the models do")]
mod slots;

mod copy_models;
mod handover_models;
mod ring_models;
mod slot_models;
pub(crate) mod sync;
mod weakening;

/// The path by which the crate's files know [`sync`].
mod sys {
    pub(crate) use crate::sync;
}

/// Makes a test of each model, and lists them all for [`weakening`].
macro_rules! models {
    ($($module:ident::$model:ident,)*) => {
        const MODELS: &[fn()] = &[$($module::$model),*];
        $(
            #[test]
            fn $model() {
                explore($module::$model);
            }
        )*
    };
}

models! {
    copy_models::every_chunk_is_copied_once_and_visible_when_done,
    copy_models::a_chunk_that_the_helper_fails_returns_to_the_initiator,
    copy_models::an_abandoned_copy_is_no_longer_touched,
    copy_models::a_late_helper_leaves_the_next_copy_alone,
    handover_models::owner_and_visitor_exclude_each_other,
    handover_models::they_exclude_each_other_without_membarrier,
    handover_models::they_exclude_each_other_when_membarrier_fails_at_once,
    handover_models::they_exclude_each_other_when_membarrier_fails_later,
    handover_models::two_visitors_exclude_each_other_and_the_owner,
    handover_models::a_waiting_owner_gets_in_before_the_next_visit,
    ring_models::a_sleeping_writer_is_never_missed,
    ring_models::a_held_message_outlasts_the_release_of_later_ones,
    ring_models::bursts_wrap_round_the_slots,
    ring_models::two_writers_take_turns,
    ring_models::inline_messages_wrap_round_the_slots,
    ring_models::long_messages_wrap_round_the_data_area,
    slot_models::a_root_wraps_round_its_slots,
    slot_models::a_root_wraps_round_its_data_area,
    slot_models::an_item_outlasts_its_slowest_reader,
    slot_models::members_that_read_each_other_need_no_scan,
    slot_models::a_sleeping_reader_is_never_missed,
    slot_models::a_sleeping_root_is_never_missed,
}

fn explore(model: fn()) {
    let mut builder = loom::model::Builder::new();
    // Enough to find every weakened store, in seconds. `LOOM_MAX_PREEMPTIONS` searches deeper.
    builder.preemption_bound.get_or_insert(2);
    builder.check(move || {
        // A page-aligned ring overflows the stack of loom's first thread.
        let roomy = loom::thread::Builder::new().stack_size(1 << 15);
        roomy.spawn(model).unwrap().join().unwrap();
    });
}

/// Yields until `attempt` succeeds. Loom fails a model in which it never does.
fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => loom::thread::yield_now(),
        }
    }
}
