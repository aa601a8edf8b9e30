//! Rank 0 bounces messages of several sizes off every other rank.
//!
//! `mpirun -n 2 target/debug/ping_pong`

use std::time::Instant;

use anyhow::{Result, ensure};
use bytelane::{Device, Job, Tag};

const PING: Tag = Tag::new(1);
const PONG: Tag = Tag::new(2);
const SIZES: [usize; 3] = [8, 4 << 10, 1 << 20];
const ROUNDS: u8 = 100;

fn main() -> Result<()> {
    let job = Job::join()?;
    ensure!(job.size() > 1, "ping-pong takes two ranks or more; start it with `mpirun -n 2`");

    let mut device = job.device(0)?;
    if job.rank() == 0 {
        for peer in 1..job.size() {
            for size in SIZES {
                ping(&mut device, peer, size)?;
            }
        }
    } else {
        pong(&mut device)?;
    }
    device.close()?;
    Ok(job.leave()?)
}

fn ping(device: &mut Device, peer: u32, size: usize) -> Result<()> {
    let mut payload = vec![0; size];
    let start = Instant::now();
    for round in 0..ROUNDS {
        payload.fill(round);
        device.send(peer, PING, &payload)?;
        // The reply is read where it arrived, with no copy.
        let reply = device.recv()?;
        ensure!(reply.tag() == PONG && reply.bytes() == payload, "rank {peer} changed a message");
    }
    let round_trip = start.elapsed() / ROUNDS.into();
    println!("rank {peer} echoed {size} bytes, {round_trip:.1?} a round trip");
    Ok(())
}

fn pong(device: &mut Device) -> Result<()> {
    for size in SIZES {
        let mut payload = vec![0; size];
        for _ in 0..ROUNDS {
            let envelope = device.recv_into(&mut payload)?;
            device.send(envelope.source, PONG, &payload[..envelope.len])?;
        }
    }
    Ok(())
}
