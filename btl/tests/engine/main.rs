//! What the engine promises beyond the conformance suite, between real processes where it matters.

/// Makes each case a test on each provider.
macro_rules! on_each_provider {
    ($($case:ident),*) => {$(mod $case { on_each_provider!(@tcp $case); })*};
    (verbs too: $($case:ident),*) => {$(
        mod $case {
            on_each_provider!(@tcp $case);

            #[test]
            #[ignore = "needs the guest of scripts/with-soft-roce"]
            fn on_verbs() {
                super::$case(crate::node::VERBS);
            }
        }
    )*};
    (@tcp $case:ident) => {
        #[test]
        fn tcp() {
            super::$case(crate::node::NETWORK);
        }

        #[test]
        fn rxm() {
            super::$case(crate::node::RXM);
        }
    };
}

mod admission;
mod crowds;
mod deaths;
mod footprint;
mod limits;
mod liveness;
mod lost_peers;
mod matching;
mod network;
mod node;
mod outage;
mod process;
mod quiet_owners;
mod signals;
mod sleeping;
mod valgrind;
mod versions;
