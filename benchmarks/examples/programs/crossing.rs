//! As `crossing.h`, through a file that both ranks map.

use std::fs::File;
use std::os::unix::process::parent_id;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{env, fs, io, ptr};

use rustix::mm::{MapFlags, ProtFlags, mmap};

const CROSSINGS: u64 = 400;
const TRIALS: usize = 3;

pub struct Line {
    turn: &'static AtomicU64,
    next: u64,
}

impl Line {
    /// The ranks must be children of one launcher.
    pub fn share(rank: u32, barrier: impl FnOnce()) -> io::Result<Self> {
        let path = env::temp_dir().join(format!("bytelane-crossing-{}", parent_id()));
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        file.set_len(4096)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: it is a new mapping, which lasts for ever and is used only through the atomic.
        let turn =
            unsafe { &*mmap(ptr::null_mut(), 4096, access, MapFlags::SHARED, &file, 0)?.cast() };
        barrier();
        (rank == 0).then(|| fs::remove_file(path)).transpose()?;
        Ok(Self { turn, next: rank.into() })
    }

    /// The best of a few trials, since an interrupt spoils one.
    pub fn seconds_per_crossing(&mut self) -> f64 {
        let trial = |_| {
            let start = Instant::now();
            for _ in 0..CROSSINGS / 2 {
                // Relaxed: the line carries nothing else.
                while self.turn.load(Ordering::Relaxed) != self.next {}
                self.turn.store(self.next + 1, Ordering::Relaxed);
                self.next += 2;
            }
            start.elapsed().as_secs_f64() / CROSSINGS as f64
        };
        (0..TRIALS).map(trial).fold(f64::MAX, f64::min)
    }
}
