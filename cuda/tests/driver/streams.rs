//! Which streams follow the program's default stream.

use std::thread;
use std::time::Duration;

use bytelane_cuda::{Event, Kind, Stream};
use bytelane_cuda_stand_in::Kernel;

use crate::rig::{gpu, isolated, pattern, patterned};

#[test]
fn only_a_blocking_stream_follows_the_default_stream() {
    isolated(|| {
        let buffer = patterned(gpu(), Kind::Device, 1, 64);
        let kernel = Kernel::launch();
        // SAFETY: the buffer outlives the wait below.
        unsafe { kernel.then_fill(buffer.as_ptr(), 7, 64) };

        let (stream, mut event) = (Stream::blocking(gpu()).unwrap(), Event::new(gpu()).unwrap());
        stream.record(&mut event).unwrap();
        for _ in 0..10 {
            assert_eq!((event.is_done(), buffer.to_vec()), (Ok(false), Ok(pattern(1, 64))));
            thread::sleep(Duration::from_millis(1));
        }
        drop(kernel);
        event.wait().unwrap();
        assert_eq!(buffer.to_vec().unwrap(), [7; 64]);
    });
}
