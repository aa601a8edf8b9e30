//! A Tokio task awaits messages from the previous rank, while another sends to the next.
//! Neither holds a thread while it waits.
//!
//! `mpirun -n 2 target/debug/tokio_task`

use std::io;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytelane::{Buffer, Device, Endpoint, Error, Job, Tag};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const TICK: Tag = Tag::new(1);
const TICKS: u32 = 10;

#[tokio::main]
async fn main() -> Result<()> {
    // A device has one owner, so each task gets its own.
    let job = Job::builder().devices(2).join()?;
    let next = Endpoint { rank: (job.rank() + 1) % job.size(), device: 0 };
    let listener = tokio::spawn(listen(AsyncDevice::new(job.device(0)?)?));
    let ticker = tokio::spawn(tick(AsyncDevice::new(job.device(1)?)?, next));
    tokio::try_join!(async { listener.await? }, async { ticker.await? })?;

    println!("rank {} awaited {TICKS} ticks", job.rank());
    Ok(job.leave()?)
}

async fn listen(mut device: AsyncDevice) -> Result<()> {
    for count in 0..TICKS {
        ensure!(*device.recv().await? == count.to_le_bytes(), "tick {count} is out of order");
    }
    Ok(())
}

async fn tick(mut device: AsyncDevice, to: Endpoint) -> Result<()> {
    for count in 0..TICKS {
        tokio::time::sleep(Duration::from_millis(10)).await;
        device.send(to, TICK, &count.to_le_bytes()).await?;
    }
    Ok(())
}

/// A device whose calls wait in Tokio's reactor.
struct AsyncDevice(AsyncFd<Device>);

impl AsyncDevice {
    fn new(device: Device) -> Result<Self> {
        // SAFETY: a device keeps one open descriptor for life, and this one is never replaced.
        let registered = unsafe { AsyncFd::register_with_interest(device, Interest::READABLE) };
        Ok(Self(registered.map_err(io::Error::from)?))
    }

    async fn recv(&mut self) -> Result<Buffer> {
        loop {
            match self.0.get_mut().try_recv()? {
                Some(message) => return Ok(message.into_buffer()?),
                None => self.worth_retrying().await?,
            }
        }
    }

    /// For messages up to the `eager_limit` setting. `post_send` takes longer ones.
    async fn send(&mut self, to: Endpoint, tag: Tag, bytes: &[u8]) -> Result<()> {
        loop {
            match self.0.get_mut().try_send(to, tag, bytes) {
                Err(Error::Full) => self.worth_retrying().await?,
                sent => return Ok(sent?),
            }
        }
    }

    async fn worth_retrying(&mut self) -> Result<()> {
        // Peers wake only a device that is armed, and arming fails if there is news already.
        if self.0.get_mut().arm() {
            self.0.readable_mut().await?.clear_ready();
        } else {
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
