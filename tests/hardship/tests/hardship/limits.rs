//! Under low limits a job works, or fails with the limit's name.

use std::ops::Range;

use bytelane_tests::Outcome;

use crate::face::{Face, Path};
use crate::stage::run_briefly;

on_both_faces!(
    dev_shm_is_tiny_or_read_only,
    files_must_be_small,
    files_must_be_few,
    memory_is_short
);

fn dev_shm_is_tiny_or_read_only(face: Face) {
    for (path, option) in
        [(Path::SingleCopy, "ro"), (Path::TwoCopies, "size=1m"), (Path::Fabric, "ro")]
    {
        let mount = format!("mount -t tmpfs -o {option} tmpfs /dev/shm");
        let outcome = run_briefly(face, |job| path.imposed_on(job).with_private_mounts(&mount));
        path.assert_taken(&outcome);
    }
}

fn had_sigbus(outcome: &Outcome) -> bool {
    outcome.stderr.contains("Bus error")
}

#[track_caller]
fn assert_names(outcome: &Outcome, limit: &str) {
    let has_failed_in_time = outcome.status.is_some_and(|status| !status.success());
    assert!(
        has_failed_in_time && !had_sigbus(outcome) && outcome.stderr.contains(limit),
        "{outcome}"
    );
}

fn files_must_be_small(face: Face) {
    let with_limit = |mib: u32| {
        let script = format!(r#"exec prlimit --fsize={} "$@""#, mib << 20);
        run_briefly(face, |job| job.through_script(&script))
    };
    assert_names(&with_limit(1), "`ulimit -f`");
    Path::SingleCopy.assert_taken(&with_limit(32));
}

/// What a rank needs depends on its libraries, so the least that will do is found by halving. Just
/// below it the program's own needs may be refused, and below those bytelane's.
fn find_the_limit(face: Face, path: Path, option: &str, range: Range<u32>, step: u32) {
    let with_limit = |limit, ending| {
        let script =
            format!(r#"([ $PMIX_RANK != 0 ] || ulimit {option} {limit}; exec "$@") {ending}"#);
        let outcome = run_briefly(face, |job| {
            // Whether glibc reserves 64 MiB for a thread's own arena is otherwise a matter of luck.
            let job = path.imposed_on(job).env("MALLOC_ARENA_MAX", "1");
            job.ranks(4).env("BYTELANE_PEER_TIMEOUT", "5s").through_script(&script)
        });
        assert!(outcome.status.is_some() && !had_sigbus(&outcome), "{outcome}");
        outcome
    };
    let (mut low, mut high) = (range.start, range.end);
    while high - low > step {
        let middle = low.midpoint(high);
        *if with_limit(middle, "").succeeded() { &mut high } else { &mut low } = middle;
    }
    assert!(high < range.end, "no limit was high enough");
    // mpirun would kill the other ranks as they say why they fail.
    let mut lower = (1..=4).map(|steps| with_limit(low - steps * step, "|| { sleep 1; false; }"));
    let first_of_ours = lower.find(|outcome| !outcome.stderr.contains("memory allocation of"));
    assert_names(&first_of_ours.expect("only the program failed"), &format!("`ulimit {option}`"));
}

fn files_must_be_few(face: Face) {
    for path in Path::EACH_TRANSPORT {
        find_the_limit(face, path, "-n", 16..80, 4);
    }
}

fn memory_is_short(face: Face) {
    find_the_limit(face, Path::SingleCopy, "-v", 0..512 << 10, 2 << 10);
}

/// The control group is a stand-in: its limit is only a file.
#[test]
fn a_window_beyond_the_control_groups_limit_is_refused() {
    let mounts = "mount -t tmpfs tmpfs /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory && \
        echo 50000000 | tee /sys/fs/cgroup/memory.max >/sys/fs/cgroup/memory/memory.limit_in_bytes";
    let job = |len| Face::Native.job("huge_window").arg(len).with_private_mounts(mounts);
    // mpirun would kill the rank that says why, if the other failed first.
    let too_long = job("60000000").through_script(r#""$@" || { sleep 1; false; }"#);
    assert_names(&too_long.run(), "the limit in /sys/fs/cgroup/memory");
    job("40000000").assert_passes();
}
