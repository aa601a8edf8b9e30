//! What a rank does without bytelane: see `flags.h` and `growth.h`.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

pub fn raise_flag(name: &str) {
    fs::create_dir_all(name).expect("the working folder should be writable");
}

pub fn is_raised(name: &str) -> bool {
    Path::new(name).exists()
}

pub fn await_flag(name: &str) {
    while !is_raised(name) {
        thread::sleep(Duration::from_millis(1));
    }
}

pub fn peak_kib() -> i64 {
    let status = fs::read_to_string("/proc/self/status").expect("/proc should be mounted");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    peak.and_then(|kib| kib.trim().parse().ok()).expect("the status should have VmHWM")
}

pub fn print_growth(rank: u32, earlier_peak: i64) {
    println!("rank {rank} grew by {} KiB", peak_kib() - earlier_peak);
}
