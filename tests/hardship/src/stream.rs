//! The twin of `stream.c`.

use bytelane::{Device, Job, Result};

use crate::number;
use crate::payload::TAG;
use crate::surroundings::{peak_kib, print_growth};

const WINDOW: usize = 16;
const WARM_UP_SHARE: usize = 20;

pub fn run(streams: &[&str]) -> Result<()> {
    let job = Job::join()?;
    let mut device = job.device(0)?;
    let mut stream_all = |divisor| {
        streams.iter().try_for_each(|stream| {
            let (messages, len) = stream.split_once(':').expect("a stream is MESSAGES:BYTES");
            let side = if job.rank() == 0 { send } else { receive };
            side(&mut device, number(messages) / divisor, number(len))
        })
    };
    stream_all(WARM_UP_SHARE)?;
    let before = peak_kib();
    stream_all(1)?;
    print_growth(job.rank(), before);
    device.close()?;
    job.leave()
}

fn len_of(sequence: usize, middle_len: usize) -> usize {
    middle_len - 1 + sequence % 3
}

fn send(device: &mut Device, messages: usize, middle_len: usize) -> Result<()> {
    let mut places = vec![vec![0; middle_len + 1]; WINDOW];
    for first in (0..messages).step_by(WINDOW) {
        device.scope(|scope| {
            for (sequence, place) in (first..messages).zip(&mut places) {
                let bytes = &mut place[..len_of(sequence, middle_len)];
                *bytes.first_chunk_mut().expect("it is long enough") = sequence.to_le_bytes();
                *bytes.last_chunk_mut().expect("it is long enough") = sequence.to_be_bytes();
                scope.send(1, TAG, bytes)?;
            }
            Ok(())
        })?;
        // Or the receiver's service thread could set ever more aside, up to its limit.
        device.recv()?;
    }
    Ok(())
}

fn receive(device: &mut Device, messages: usize, middle_len: usize) -> Result<()> {
    for sequence in 0..messages {
        let message = device.recv()?;
        let bytes = message.bytes();
        assert_eq!(bytes.len(), len_of(sequence, middle_len));
        assert_eq!(bytes.first_chunk(), Some(&sequence.to_le_bytes()));
        assert_eq!(bytes.last_chunk(), Some(&sequence.to_be_bytes()));
        if sequence % WINDOW == WINDOW - 1 || sequence == messages - 1 {
            device.send(0, TAG, &[])?;
        }
    }
    Ok(())
}
