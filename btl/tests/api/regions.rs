//! Regions, their handles, and the end of their lives.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::{fs, ptr};

use bytelane::{AtomicOp, Error, Job, Region};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};
use rustix::param::page_size;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::ranks::processes;
use crate::support::*;

#[test]
fn a_handle_travels_in_a_message() {
    processes(2, &[], &[], |job| {
        let (mut device, other) = (job.device(0).unwrap(), 1 - job.rank());
        let region = job.region(5000).unwrap();
        device.send(other, TAG, &region.handle()).unwrap();
        let span = job.open(device.recv().unwrap().bytes()).unwrap();
        assert_eq!((span.rank(), span.len()), (other, 5000));
        device.put(payload(other as usize, 5000), span).unwrap();
        device.barrier().unwrap();
        assert_same(&contents(&region), payload(job.rank() as usize, 5000));
    });
}

#[test]
fn a_changed_handle_is_refused() {
    pair(&[], |Pair { jobs, .. }| {
        let region = jobs[1].region(64).unwrap();
        for bit in 0..8 * Region::HANDLE_LEN {
            let mut handle = region.handle();
            handle[bit / 8] ^= 1 << (bit % 8);
            assert_matches!(jobs[0].open(&handle), Err(Error::Invalid(_)));
        }
        let twice = region.handle().repeat(2);
        for len in [0, Region::HANDLE_LEN - 1, Region::HANDLE_LEN + 1] {
            assert_matches!(jobs[0].open(&twice[..len]), Err(Error::Invalid(_)));
        }
        assert_matches!(jobs[0].open(&[0; Region::HANDLE_LEN]), Err(Error::Invalid(_)));
    });
}

#[test]
fn another_jobs_handles_and_spans_are_refused() {
    pair(&[], |Pair { jobs, mut zero, .. }| {
        let stranger = Job::in_process(1).unwrap().remove(0);
        let (foreign, ours) = (stranger.region(8).unwrap(), jobs[0].region(8).unwrap());
        assert_matches!(jobs[0].open(&foreign.handle()), Err(Error::Invalid(_)));
        assert_matches!(zero.put(&[1; 8], foreign.span()), Err(Error::Invalid(_)));
        assert_matches!(zero.atomic(foreign.span(), AtomicOp::Add(1)), Err(Error::Invalid(_)));
        assert_eq!([contents(&foreign), contents(&ours)], [[0; 8]; 2]);
    });
}

#[test]
fn ranges_outside_a_region_are_refused() {
    pair(&[], |Pair { jobs, .. }| {
        let region = jobs[0].region(10).unwrap();
        for (start, end) in [(0, 11), (11, 11), (5, 4), (usize::MAX, 0), (1, usize::MAX)] {
            assert_matches!(region.span().slice(Range { start, end }), Err(Error::Invalid(_)));
        }
        assert_matches!(region.span().slice(4..8).unwrap().slice(0..5), Err(Error::Invalid(_)));
        for offset in [9, 11, usize::MAX] {
            assert_matches!(region.write(offset, &[1; 2]), Err(Error::Invalid(_)));
            assert_matches!(region.read(offset, &mut [0; 2]), Err(Error::Invalid(_)));
        }
        assert_matches!(region.write(10, &[]), Ok(()));
        assert_eq!(contents(&region), [0; 10]);
    });
}

#[test]
fn a_released_region_is_an_error_and_its_successor_is_untouched() {
    pair(&[], |Pair { jobs, mut zero, .. }| {
        for (owner, len, was_used) in
            [(0, 8, true), (1, 8, false), (1, 8, true), (1, MIB, false), (1, MIB, true)]
        {
            let region = jobs[owner].region(len).unwrap();
            let span = jobs[0].open(&region.handle()).unwrap();
            if was_used {
                zero.put(payload(0, len), span).unwrap();
            }
            drop(region);
            let successor = jobs[owner].region(len).unwrap();

            assert_matches!(zero.put(payload(0, len), span), Err(Error::NoSuchRegion { .. }));
            assert_matches!(zero.get(&mut vec![0; len], span), Err(Error::NoSuchRegion { .. }));
            let atomic = zero.atomic(span.slice(0..8).unwrap(), AtomicOp::Add(1));
            assert_matches!(atomic, Err(Error::NoSuchRegion { .. }));
            let scoped = zero.scope(|scope| scope.put(payload(0, len), span));
            assert_matches!(scoped, Err(Error::NoSuchRegion { .. }));
            let buffer = buffer_of(&mut zero, payload(0, len));
            let failed = zero.post_put(buffer, span).and_then(|put| zero.wait(put)).unwrap_err();
            assert_matches!(failed.error, Error::NoSuchRegion { .. });
            assert_same(&failed.buffer.unwrap(), payload(0, len));
            assert_same(&contents(&successor), &vec![0; len]);
        }
    });
}

#[test]
fn a_put_to_a_released_region_fails_while_its_owner_holds_a_message() {
    pair(&[], |Pair { jobs, mut zero, mut one }| {
        let span = jobs[0].open(&jobs[1].region(MIB).unwrap().handle()).unwrap();
        // Enough for the last to lie in a private ring, where the put would follow it.
        for _ in 0..20 {
            zero.send(1, TAG, b"held").unwrap();
            expect(&mut one, b"held");
        }
        assert_matches!(zero.put(payload(0, MIB), span), Err(Error::NoSuchRegion { .. }));
    });
}

#[test]
fn a_get_that_races_with_a_release_is_whole_or_fails() {
    pair(&[], |Pair { jobs, mut zero, .. }| {
        let mut found = vec![0; MIB];
        for round in 0..50 {
            let region = jobs[1].region(MIB).unwrap();
            region.write(0, payload(round, MIB)).unwrap();
            let span = jobs[0].open(&region.handle()).unwrap();
            let releaser = std::thread::spawn(|| drop(region));
            let error = loop {
                match zero.get(&mut found, span) {
                    Ok(()) => assert_same(&found, payload(round, MIB)),
                    Err(error) => break error,
                }
            };
            assert_matches!(error, Error::NoSuchRegion { .. });
            releaser.join().unwrap();
        }
    });
}

/// The memory behind the largest arena that this process has open, its own or a peer's.
fn largest_arena() -> usize {
    let files = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let arenas = files.filter(|file| {
        fs::read_link(file).is_ok_and(|name| name.to_string_lossy().contains("bytelane-buffers"))
    });
    arenas.flat_map(fs::metadata).map(|file| file.blocks() as usize * 512).max().unwrap()
}

#[test]
fn a_released_window_goes_back_to_the_system_though_a_peer_has_mapped_it() {
    processes(2, &[], &[], |job| {
        let mut device = job.device(0).unwrap();
        let window = device.window(5 * MIB).unwrap();
        let theirs = window.on(1 - job.rank()).unwrap();
        device.put(payload(0, 5 * MIB), theirs).unwrap();
        assert!(largest_arena() >= 5 * MIB);
        device.barrier().unwrap();
        drop(window);
        device.barrier().unwrap();
        assert_matches!(device.put(payload(0, 5 * MIB), theirs), Err(Error::NoSuchRegion { .. }));
        device.barrier().unwrap();
        assert!(largest_arena() < MIB, "{} bytes are left", largest_arena());
    });
}

#[test]
fn idle_buffers_go_back_to_the_system_whatever_their_sizes() {
    processes(1, &[], &[], |job| {
        let mut device = job.device(0).unwrap();
        let kept = buffer_of(&mut device, payload(0, KIB));
        for (len, peak) in [(KIB, 60), (8 * KIB, 60), (64 * KIB, 200), (MIB, 200), (KIB, 60)] {
            let buffers: Vec<_> =
                (0..peak * MIB / len).map(|_| device.buffer(len).unwrap()).collect();
            assert!(largest_arena() >= peak * MIB);
            drop(buffers);
            // 128 MiB, and a header page for each 256 KiB.
            assert!(largest_arena() <= 131 * MIB, "{} bytes are left", largest_arena());
        }
        assert_same(&kept, payload(0, KIB));
    });
}

#[test]
fn a_peer_unmaps_released_regions_however_many_live_ones_it_has_mapped() {
    processes(1, &[], &[], |_| {
        let jobs = Job::in_process(2).unwrap();
        let mut device = jobs[0].device(0).unwrap();
        let mut used_region = |len| {
            let region = jobs[1].region(len).unwrap();
            let span = jobs[0].open(&region.handle()).unwrap();
            device.put(&[1], span.slice(0..1).unwrap()).unwrap();
            region
        };
        let mappings =
            || fs::read_to_string("/proc/self/maps").unwrap().matches("bytelane-buffers").count();
        let _live: Vec<_> = (0..200).map(|_| used_region(8)).collect();
        let before = mappings();
        for (len, count, most) in [(8, 1000, 200), (4 * MIB, 10, 1)] {
            (0..count).for_each(|_| drop(used_region(len)));
            assert!(mappings() <= before + most, "{before} mappings became {}", mappings());
        }
    });
}

/// Each region takes most of the limit, and the peer that has mapped it does nothing more.
#[test]
fn released_memory_does_not_count_against_the_limit_on_a_files_size() {
    processes(1, &[], &[], |_| {
        let limit = Some(32 * MIB as u64);
        setrlimit(Resource::Fsize, Rlimit { current: limit, maximum: limit }).unwrap();
        let jobs = Job::in_process(2).unwrap();
        let mut device = jobs[0].device(0).unwrap();
        for len in [20 * MIB, 30 * MIB, MIB, 25 * MIB] {
            let region = jobs[1].region(len).unwrap();
            let span = jobs[0].open(&region.handle()).unwrap();
            device.put(&[1], span.slice(0..1).unwrap()).unwrap();
        }
        (1..100).for_each(|step| drop(device.buffer(step * 280 * KIB).unwrap()));
        let refused = jobs[1].region(33 * MIB);
        assert_matches!(refused, Err(Error::System(why)) if why.contains("`ulimit -f`"));
    });
}

#[test]
fn the_limit_on_mappings_is_named_when_it_is_reached() {
    processes(1, &[], &[], |job| {
        let limit = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
        let len = (limit.trim().parse::<usize>().unwrap() + 1) * page_size();
        // SAFETY: the range is new, nothing refers to it, and it is unmapped again.
        let refused = unsafe {
            let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
            let start = mmap_anonymous(ptr::null_mut(), len, ProtFlags::empty(), flags).unwrap();
            // Each call makes two more mappings.
            for offset in (0..len).step_by(2 * page_size()) {
                if mprotect(start.add(offset), page_size(), MprotectFlags::READ).is_err() {
                    break;
                }
            }
            let regions = [(); 4].map(|()| job.region(8));
            assert_eq!(libc::munmap(start, len), 0);
            regions.into_iter().find_map(Result::err)
        };
        assert_matches!(refused, Some(Error::System(why)) if why.contains("vm.max_map_count"));
        assert_eq!(job.region(8).unwrap().span().len(), 8);
    });
}
