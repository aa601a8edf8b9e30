//! Figures and counts, as people read them.

/// Such as `41 s`, `2.5 s` or `12 min`.
pub fn time(seconds: f64) -> String {
    match seconds {
        ..0.001 => format!("{:.0} us", seconds * 1e6),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..10.0 => format!("{seconds:.1} s"),
        ..600.0 => format!("{seconds:.0} s"),
        ..36_000.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} h", seconds / 3600.0),
    }
}

/// Such as `8 B` or `1.5 MiB`.
pub fn bytes(count: u64) -> String {
    let step = count.max(1).ilog2() / 10;
    let number = format!("{:.1}", count as f64 / (1u64 << (10 * step)) as f64);
    format!(
        "{} {}",
        number.trim_end_matches(".0"),
        ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][step as usize]
    )
}

/// A share of one, such as `42%`.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", share.abs() * 100.0)
}

/// `one` or `many`, to suit `count`.
pub fn form<'a>(count: usize, one: &'a str, many: &'a str) -> &'a str {
    if count == 1 { one } else { many }
}
