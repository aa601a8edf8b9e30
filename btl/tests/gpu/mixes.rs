//! Every kind of memory at each end, by each route.

use bytelane::gpu::{Kind, Slice, SliceMut};
use bytelane::{Device, Job};

use crate::ranks::ranks;
use crate::support::*;
use crate::{buffer, on_gpu, two_processes};

const KINDS: [Kind; 4] = [Kind::Host, Kind::Pinned, Kind::Managed, Kind::Device];

/// Either side of the eager limit and of a slab, and more than all the slabs.
const LENGTHS: [usize; 7] = [0, 1, 5000, 64 * KIB + 1, 512 * KIB, 512 * KIB + 1, 5 * MIB + 3];

const ROOM: usize = 5 * MIB + 9;

/// `inner` at offset 3 of the bytes that a buffer starts with.
fn framed(inner: &[u8]) -> Vec<u8> {
    let mut bytes = payload(9, ROOM).to_vec();
    bytes[3..3 + inner.len()].copy_from_slice(inner);
    bytes
}

fn send_every_mix(job: &Job, device: &mut Device) {
    for (from, to) in KINDS.into_iter().flat_map(|from| KINDS.map(|to| (from, to))) {
        let source = buffer(from, payload(1, ROOM));
        for len in LENGTHS {
            if job.rank() == 0 {
                device.send_gpu(1, TAG, Slice::new(&source, 5..5 + len).unwrap()).unwrap();
                continue;
            }
            let mut room = buffer(to, payload(9, ROOM));
            let envelope = device.recv_gpu(SliceMut::new(&mut room, 3..ROOM).unwrap()).unwrap();
            assert_eq!((envelope.len, envelope.tag), (len, TAG));
            assert!(room.to_vec().unwrap() == framed(payload(1 + 5, len)), "{from} to {to}, {len}");
        }
    }
}

/// Rank 0 works on the last rank's memory.
fn put_and_get_every_mix(job: &Job, device: &mut Device) {
    for far in [Kind::Host, Kind::Managed, Kind::Device] {
        let window = match far {
            Kind::Host => device.window(ROOM).unwrap(),
            _ => device.gpu_window(buffer(far, payload(0, ROOM))).unwrap(),
        };
        for (near, len) in KINDS.into_iter().flat_map(|near| LENGTHS.map(|len| (near, len))) {
            let span = window.on(job.size() - 1).unwrap().slice(3..3 + len).unwrap();
            window.write(0, payload(9, ROOM)).unwrap();
            device.barrier().unwrap();
            if job.rank() == 0 {
                let mut found = buffer(near, payload(2, len));
                device.get_gpu(&mut found, span).unwrap();
                assert!(found.to_vec().unwrap() == payload(9 + 3, len), "{far} to {near}, {len}");
                device.put_gpu(&buffer(near, payload(1, len)), span).unwrap();
            }
            device.barrier().unwrap();
            if job.rank() == job.size() - 1 {
                assert!(contents(&window) == framed(payload(1, len)), "{near} to {far}, {len}");
            }
        }
    }
}

/// Both ends use all their slabs at once, in both directions.
fn cross_many_transfers(job: &Job, device: &mut Device) {
    const PART: usize = 700 * KIB;
    let (own, other) = (job.rank() as usize, 1 - job.rank());
    let window = device.gpu_window(on_gpu(payload(own, 8 * PART))).unwrap();
    let (source, mut room) = (on_gpu(payload(10 + own, 4 * PART)), on_gpu(&[0; 5 * PART]));
    let part = |index: usize| window.on(other).unwrap().slice(index * PART..(index + 1) * PART);
    let scoped = device.scope(|scope| {
        let mut rest = SliceMut::from(&mut room);
        for index in 0..4 {
            scope.put_gpu(Slice::new(&source, index * PART..(index + 1) * PART)?, part(index)?)?;
            let (first, later) = rest.split_at(PART)?;
            scope.get_gpu(first, part(4 + index)?)?;
            rest = later;
        }
        scope.send_gpu(other, TAG, Slice::new(&source, 0..PART)?)?;
        scope.recv_gpu(rest)
    });
    assert_eq!(scoped.unwrap().len, PART);
    device.barrier().unwrap();
    let theirs = payload(10 + other as usize, 4 * PART);
    let expected = [&payload(other as usize, 8 * PART)[4 * PART..], &theirs[..PART]];
    assert_same(&room.to_vec().unwrap(), &expected.concat());
    assert_same(&contents(&window)[..4 * PART], theirs);
}

macro_rules! by_each_route {
    ($($case:ident),*) => {$(
        mod $case {
            use super::*;

            #[test]
            fn on_one_node() {
                two_processes(&[], $case);
            }

            #[test]
            fn without_single_copy() {
                two_processes(TWO_COPIES, $case);
            }

            #[test]
            fn across_the_network() {
                two_processes(NETWORK, $case);
            }
        }
    )*};
}

by_each_route!(send_every_mix, put_and_get_every_mix, cross_many_transfers);

#[test]
fn a_rank_reaches_its_own_gpu() {
    ranks(1, &[], |job| put_and_get_every_mix(job, &mut job.device(0).unwrap()));
}

#[test]
fn ranks_of_one_process_reach_each_others() {
    ranks(2, &[], |job| cross_many_transfers(job, &mut job.device(0).unwrap()));
}

#[test]
fn ranks_that_both_send_first_do_not_deadlock() {
    two_processes(&[], |job, device| {
        let (own, other) = (job.rank() as usize, 1 - job.rank());
        let mut buffer = on_gpu(payload(own, LONG));
        device.send_gpu(other, TAG, &buffer).unwrap();
        device.recv_gpu(&mut buffer).unwrap();
        assert_same(&buffer.to_vec().unwrap(), payload(other as usize, LONG));
    });
}
