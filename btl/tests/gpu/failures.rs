//! Misuse, released memory and dead peers.

use std::time::Duration;

use bytelane::gpu::{Kind, Slice, SliceMut};
use bytelane::{AtomicOp, Error};
use bytelane_tests::die;

use crate::ranks::{processes, ranks};
use crate::support::*;
use crate::{buffer, on_gpu, two_processes};

#[track_caller]
fn assert_says<T>(result: bytelane::Result<T>, words: &str) {
    let error = result.err().expect("an error").to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn misuse_is_named_and_loses_nothing() {
    ranks(1, &[], |job| {
        let (mut device, mut small) = (job.device(0).unwrap(), on_gpu(&[0; 8]));
        let region = job.gpu_region(on_gpu(&[0; 8])).unwrap();
        let span = job.open(&region.handle()).unwrap();
        assert_says(device.atomic(span, AtomicOp::Add(1)), "atomics do not work on GPU memory");
        assert_says(device.put_gpu(&on_gpu(&[0; 9]), span), "slice them to one length");
        assert_says(job.gpu_region(buffer(Kind::Pinned, b"host")), "this is pinned memory");
        assert_says(Slice::new(&small, 4..9), "do not lie within 0..8");
        assert_says(SliceMut::from(&mut small).split_at(9), "do not lie within 0..8");
        assert_says(region.write(5, b"four"), "do not lie within 0..8");

        device.send(0, TAG, b"nine byte").unwrap();
        assert!(matches!(device.recv_gpu(&mut small), Err(Error::TooLarge { len: 9, limit: 8 })));
        expect(&mut device, b"nine byte");
    });
}

#[test]
fn a_region_that_is_released_amid_puts_refuses_the_later_ones() {
    two_processes(&[], |job, device| {
        let window = device.gpu_window(on_gpu(&[0; 2 * MIB])).unwrap();
        if job.rank() == 0 {
            let (source, span) = (on_gpu(payload(0, 2 * MIB)), window.on(1).unwrap());
            device.put_gpu(&source, span).unwrap();
            device.send(1, TAG, b"under way").unwrap();
            let ways = [true, false].into_iter().cycle();
            let mut puts = ways.map(|by_ipc| match by_ipc {
                true => device.put_gpu(&source, span),
                false => device.put(payload(0, 2 * MIB), span),
            });
            assert!(matches!(puts.find_map(Result::err), Some(Error::NoSuchRegion { .. })));
            return;
        }
        expect(device, b"under way");
        drop(window);
        // The address is used again, and must stay as it is.
        let successor = on_gpu(payload(1, 2 * MIB));
        assert!(device.recv_timeout(Duration::from_millis(200)).is_err());
        assert_same(&successor.to_vec().unwrap(), payload(1, 2 * MIB));
    });
}

#[test]
fn transfers_with_a_dead_peer_fail_and_give_their_slabs_back() {
    processes(3, &[1], &[], |job| {
        let mut device = job.device(0).unwrap();
        let window = device.gpu_window(on_gpu(&[0; 5 * MIB])).unwrap();
        // Managed memory has no IPC, so it is staged.
        let source = buffer(Kind::Managed, payload(0, 5 * MIB));
        match job.rank() {
            0 => {
                device.send(1, TAG, b"die").unwrap();
                let mut puts = (0..).map(|_| device.put_gpu(&source, window.on(1).unwrap()));
                assert!(matches!(puts.find_map(Result::err), Some(Error::PeerLost { .. })));
                device.put_gpu(&source, window.on(2).unwrap()).unwrap();
                device.send(2, TAG, b"done").unwrap();
            }
            1 => {
                while device.recv().is_err() {}
                _ = device.recv_timeout(Duration::from_millis(20));
                die();
            }
            _ => {
                while device.recv().is_err() {}
                assert_same(&contents(&window), payload(0, 5 * MIB));
            }
        }
    });
}

#[test]
fn a_send_that_times_out_leaves_the_memory_free() {
    pair(&[], |mut pair| {
        let mut source = on_gpu(payload(1, LONG));
        pair.zero.set_timeout(Some(BRIEF));
        assert!(matches!(pair.zero.send_gpu(1, TAG, &source), Err(Error::Timeout(_))));
        source.fill(0, LONG, 0).unwrap();
        pair.one.recv_gpu(&mut source).unwrap();
        assert_same(&source.to_vec().unwrap(), payload(1, LONG));
    });
}
