//! Mistakes are explained before anything is launched.

use std::process::Command;

use crate::run::{assert_refused, bytelane};

/// Any launch would fail with a message of its own.
fn bench(arguments: &str) -> Command {
    let mut command = bytelane(&format!("bench {arguments}"));
    command.env("MPIRUN", "false");
    command
}

#[test]
fn bad_arguments_get_a_remedy() {
    for (arguments, remedy) in [
        ("latancy", "latency"),
        ("latency --size 64x", "64KiB"),
        ("latency --size -8", "64KiB"),
        ("latency --size 1m..8", "smaller size first"),
        ("latency --size 2g", "at most 1 GiB"),
        ("put --size 0", "start --size at 1"),
        ("atomic --size 16", "4 or 8"),
        ("all-reduce --size 12", "multiples of 8"),
        ("barrier --size 8", "leave --size out"),
        ("barrier --pairs 2", "give only --ranks"),
        ("latency --ranks 3", "give --pairs"),
        ("latency --memory gpu", "host, cuda"),
        ("latency --time 5", "such as 50ms"),
        ("latency --threads 0", "1..=128"),
        ("latency --threads 65 --one-process", "at most 64"),
        ("latency --pairs 2 --one-process", "cannot be used with"),
        ("latency --json --csv", "cannot be used with"),
        ("latency --svg /nonexistent/plot.svg", "a file that can be written"),
    ] {
        assert_refused(bench(arguments), remedy);
    }
}

#[test]
fn a_bad_setting_gets_the_accepted_forms() {
    for mut command in [bench("latency"), bytelane("info")] {
        command.env("BYTELANE_EAGER_LIMIT", "lots");
        assert_refused(
            command,
            "BYTELANE_EAGER_LIMIT cannot be \"lots\"; it takes auto, or a size",
        );
    }
}
