//! More bytes, messages and peers than any queue holds.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use bytelane_tests::{Btl, Job, Outcome};

use crate::face::{Face, Path};
use crate::stage::Stage;

on_both_faces!(
    both_sides_send_100_000_messages_first,
    seven_ranks_flood_one_and_go_quiet,
    sixty_four_ranks_exchange_all_to_all,
    #[ignore = "scripts/test --all runs it"]
    heavy_streams_leave_memory_flat,
    #[ignore = "takes many minutes; scripts/test-long runs it"]
    a_million_messages_at_every_threshold,
    #[ignore = "needs 9 GiB; scripts/test --all runs it"]
    heavy_messages_beyond_32_bits_arrive,
);

const MIB: i64 = 1 << 20;
const MILLION: u32 = 1_000_000;
const HUGE_LENGTHS: [u64; 2] = [(4 << 30) + 1, (2 << 30) + 100];

/// For a job that takes much of the machine.
fn patient(job: Job) -> Job {
    job.alone().time_limit(Duration::from_secs(900))
}

/// Its peak of memory rose by at most `most`, and its report shows that all it started has ended.
#[track_caller]
fn assert_bounded(outcome: &Outcome, rank: usize, most: i64) {
    let start = format!("rank {rank} grew by ");
    let mut lines = outcome.stdout.lines();
    let kib = lines.find_map(|line| line.strip_prefix(&start)?.strip_suffix(" KiB")?.parse().ok());
    assert!(kib.is_some_and(|kib: i64| kib << 10 <= most), "more than {most} bytes in {outcome}");

    let start = format!("bytelane: counters of rank {rank} device 0: ");
    let counters = outcome.stderr.lines().find_map(|line| line.strip_prefix(&start));
    let is_clear = |line: &str| line.contains(" sent ") && line.ends_with("descriptors in use 0");
    assert!(counters.is_some_and(is_clear), "{outcome}");
}

fn both_sides_send_100_000_messages_first(face: Face) {
    // ob1 keeps a request for each send, and a fragment for each message that comes early.
    let most = if face == Face::Native { 64 * MIB } else { 100_000 * 4096 };
    for path in Path::EACH_TRANSPORT {
        let outcome = path.run(face.job("flood").args(["mutual", "100000", "300"]));
        (0..2).for_each(|rank| assert_bounded(&outcome, rank, most));
    }
}

/// 168 MB arrive. With `spin` at 0 a native rank sleeps at every turn, so no wake-up may be lost.
fn seven_ranks_flood_one_and_go_quiet(face: Face) {
    const ARRIVING: i64 = 7 * 300 * 80_000;
    let tiny = [("DESCRIPTORS", "4"), ("PRIVATE_RINGS", "0"), ("SET_ASIDE", "1m"), ("SPIN", "0")];
    let flood = |path: Path, more: &[(&str, &str)], most| {
        let stage = Stage::new();
        let job = stage.job(face, "flood").ranks(8).args(["quiet", "300", "80000"]);
        let set =
            |job: Job, (name, value): &(&str, &str)| job.env(&format!("BYTELANE_{name}"), value);
        assert_bounded(&path.run(tiny.iter().chain(more).fold(job, set)), 0, most);
    };
    for path in Path::ALL {
        if face == Face::OpenMpi || path == Path::Fabric {
            flood(path, &[], 32 * MIB);
        } else {
            // A sender's ticket keeps its buffer. Rank 0 maps that, and so counts it as its own
            // memory. Only a short queue of tickets shows what rank 0 itself holds.
            flood(path, &[], 32 * MIB + ARRIVING);
            flood(path, &[("COMPLETION_QUEUE", "8")], 32 * MIB);
        }
    }
}

fn sixty_four_ranks_exchange_all_to_all(face: Face) {
    let stage = Stage::new();
    let job = patient(stage.job(face, "steady")).ranks(64).args(["0", "2000"]);
    // mpirun would cut up the lines of so many reports. The hard limit leaves no room to raise.
    let job = job.through_script(r#"ulimit -n 1024; exec "$@" 2>errors.$PMIX_RANK"#);
    let mut shared_bytes = HashMap::new();
    let mut outcome = stage.amid(&job, || {
        for (link, target) in stage.processes().into_iter().flat_map(|process| process.files()) {
            if target.contains("memfd:bytelane") {
                let file = fs::metadata(link).unwrap();
                shared_bytes.insert(file.ino(), file.blocks() as i64 * 512);
            }
        }
    });
    for rank in 0..64 {
        outcome.stderr += &fs::read_to_string(stage.path(&format!("errors.{rank}"))).unwrap();
    }
    Path::SingleCopy.assert_taken(&outcome);
    let pairs = outcome.routes().iter().filter(|route| route.rank != route.peer).count();
    assert_eq!(pairs, 64 * 63, "{outcome}");
    let total: i64 = shared_bytes.values().sum();
    assert!((64 * MIB..=64 * 7 * MIB).contains(&total), "{total} bytes are shared");
}

/// The lengths at which the path changes its protocol. MPI's have the PML's header taken off.
fn thresholds(face: Face, path: Path) -> Vec<u32> {
    let (header, eager, remote_eager) = match (face, Btl::Bytelane.pml()) {
        (Face::Native, _) => (0, vec![32 << 10], 32 << 10),
        (Face::OpenMpi, "ob1") => (14, vec![32 << 10], (64 << 10) - 56),
        (Face::OpenMpi, _) => (12, vec![32 << 10, 128 << 10], (64 << 10) - 24),
    };
    match path {
        Path::SingleCopy => [vec![56 - header, 4096 - header], eager].concat(),
        Path::TwoCopies => eager,
        Path::Fabric => vec![128, (12 << 10) - header, remote_eager, 128 << 10],
    }
}

fn stream(face: Face, messages: impl Fn(Path, u32) -> u32) {
    for path in Path::ALL {
        let streams =
            thresholds(face, path).into_iter().map(|len| format!("{}:{len}", messages(path, len)));
        let outcome = path.run(patient(face.job("stream")).args(streams));
        (0..2).for_each(|rank| assert_bounded(&outcome, rank, 2 * MIB));
    }
}

/// A million where that takes seconds.
fn heavy_streams_leave_memory_flat(face: Face) {
    stream(face, |path, len| match (path, len) {
        (Path::SingleCopy, ..=4096) => MILLION,
        (Path::SingleCopy | Path::TwoCopies, _) | (Path::Fabric, ..1024) => MILLION / 10,
        (Path::Fabric, _) => MILLION / 100,
    });
}

fn a_million_messages_at_every_threshold(face: Face) {
    stream(face, |_, _| MILLION);
}

fn heavy_messages_beyond_32_bits_arrive(face: Face) {
    for path in Path::ALL {
        path.run(patient(face.job("huge")).args(HUGE_LENGTHS.map(|len| len.to_string())));
    }
}

#[test]
#[ignore = "needs 9 GiB; scripts/test --all runs it"]
fn heavy_puts_and_gets_beyond_32_bits_arrive() {
    for path in Path::EACH_TRANSPORT {
        path.run(patient(Face::Native.job("huge_window")).arg(HUGE_LENGTHS[0].to_string()));
    }
}
