//! Locating, filling, copying and comparing each kind of memory.

use bytelane_cuda::{Buffer, Error, Event, Kind, Location, Stream};

use crate::rig::{KINDS, assert_count, gpu, isolated, pattern, patterned};

#[test]
fn each_kind_is_located_zeroed_and_freed() {
    isolated(|| {
        for kind in KINDS {
            let buffer = Buffer::new(gpu(), kind, 5000).unwrap();
            assert_eq!(buffer.to_vec().unwrap(), [0; 5000]);
            assert_eq!(buffer.as_slice().is_some(), matches!(kind, Kind::Host | Kind::Pinned));
            let location = Location::of(buffer.as_ptr().wrapping_add(4999)).unwrap();
            assert_eq!(location.kind(), kind);
            if let Location::Device(found) = location {
                assert_eq!((found.base(), found.size()), (buffer.as_ptr().addr(), 5000));
                assert_eq!((found.context(), found.gpu().ordinal()), (Ok(gpu()), 0));
            }
            assert_eq!(Buffer::new(gpu(), kind, 0).unwrap().to_vec().unwrap(), []);
        }
        assert_count(|counts| counts.live_allocations + counts.live_streams_and_events, 0);
    });
}

#[test]
fn every_pair_of_kinds_copies_and_compares() {
    const LEN: usize = (1 << 20) + 77;
    isolated(|| {
        for (from, to) in KINDS.into_iter().flat_map(|from| KINDS.map(|to| (from, to))) {
            let source = patterned(gpu(), from, 1, LEN);
            let mut target = Buffer::new(gpu(), to, LEN).unwrap();
            target.copy_from(1, &source, 3, 2).unwrap();
            assert_eq!(target.to_vec().unwrap()[..4], [0, 4, 5, 0], "{from} to {to}");
            target.copy_from(0, &source, 0, LEN).unwrap();
            assert_eq!(target.first_difference(&source), Ok(None), "{from} to {to}");
            target.fill(LEN - 5, 2, 255).unwrap();
            assert_eq!(target.first_difference(&source), Ok(Some(LEN - 5)), "{from} to {to}");
            assert_eq!(patterned(gpu(), to, 1, 9).first_difference(&source), Ok(Some(9)));
        }
        assert_count(|counts| counts.blocking_operations, 0);
    });
}

#[test]
fn ranges_past_the_end_are_refused_and_change_nothing() {
    isolated(|| {
        for kind in KINDS {
            let mut buffer = patterned(gpu(), kind, 1, 8);
            for offset in [5, 9, usize::MAX] {
                let refused = Err(Error::OutOfBounds { offset, len: 4, size: 8 });
                assert_eq!(buffer.fill(offset, 4, 0), refused);
                assert_eq!(buffer.write(offset, &[0; 4]), refused);
                assert_eq!(buffer.read(offset, &mut [0; 4]), refused);
                assert_eq!(buffer.copy_from(0, &Buffer::host(8).unwrap(), offset, 4), refused);
            }
            assert_eq!(buffer.to_vec().unwrap(), pattern(1, 8));
        }
    });
}

#[test]
fn an_event_tells_when_copies_are_done_again_and_again() {
    const LEN: usize = 64 << 20;
    isolated(|| {
        let (stream, mut event) = (Stream::new(gpu()).unwrap(), Event::new(gpu()).unwrap());
        assert_eq!(event.is_done(), Ok(true));
        let [device, target] =
            [Kind::Device, Kind::Pinned].map(|kind| patterned(gpu(), kind, 0, LEN));
        for seed in [1, 2] {
            let source = patterned(gpu(), Kind::Pinned, seed, LEN);
            // SAFETY: the buffers are left alone until the event is done.
            unsafe {
                stream.copy(device.as_ptr(), source.as_ptr(), LEN).unwrap();
                stream.copy(target.as_ptr(), device.as_ptr(), LEN).unwrap();
            }
            stream.record(&mut event).unwrap();
            match seed {
                1 => while !event.is_done().unwrap() {},
                _ => event.wait().unwrap(),
            }
            assert!(target.as_slice() == source.as_slice());
        }
        assert_count(|counts| counts.device_to_host, 2 * LEN as u64);
    });
}
