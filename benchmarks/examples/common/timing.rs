//! As `timing.h`.

/// `time_rounds` runs so many rounds, and gives every rank the seconds that they took on rank 0.
pub fn seconds_per_round(measured_seconds: f64, mut time_rounds: impl FnMut(u32) -> f64) -> f64 {
    // The first round pays for connecting, and so says nothing about the pace.
    time_rounds(1);
    let (mut rounds, mut seconds) = (1, time_rounds(1));
    while seconds < measured_seconds / 4.0 {
        rounds *= 2;
        seconds = time_rounds(rounds);
    }
    // An interruption during the warm-up makes the pace look slow, and the next run too short.
    loop {
        rounds = 1 + (f64::from(rounds) * measured_seconds / seconds) as u32;
        seconds = time_rounds(rounds);
        if seconds >= measured_seconds / 2.0 {
            return seconds / f64::from(rounds);
        }
    }
}
