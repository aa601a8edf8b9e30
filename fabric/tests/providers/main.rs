//! Runs every case on each software provider of the real libfabric, over loopback only.

mod cases;
mod rig;

macro_rules! on_provider {
    ($module:ident, $provider:expr) => {
        on_provider!($module, $provider;
            offers_describe_loopback,
            messages_arrive_in_order,
            injects_are_copied_and_bounded,
            a_long_message_is_a_truncation_failure,
            a_canceled_receive_ends_as_a_failure,
            a_completed_write_is_visible,
            a_read_fetches,
            atomics_work_where_the_probe_says,
            keys_are_unique,
            the_descriptor_wakes_a_sleeper,
            misuse_is_refused,
            handles_drop_in_any_order
        );
    };
    ($module:ident, $provider:expr; $($case:ident),*) => {
        mod $module {
            $(#[test]
            fn $case() {
                crate::rig::run($provider, crate::cases::$case);
            })*
        }
    };
}

on_provider!(tcp_rxm, &["tcp;ofi_rxm"]);
// libfabric 1.18 renamed it.
on_provider!(native_tcp, &["net", "tcp"]);
on_provider!(sockets, &["sockets"]);
