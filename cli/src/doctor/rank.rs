//! The ranks of the doctor's jobs.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::{array, fs};

use anyhow::{Result, ensure};
use bytelane::{Error, Job, Tag};

use super::libmpi::Mpi;

/// Starts the lines that are meant for the doctor.
pub const PREFIX: &str = "for the doctor: ";
pub const DELIVERED: &str = "delivered";
pub const PML: &str = "pml";
pub const COMPONENT: &str = "component";

/// One for each path of a message.
const LENGTHS: [usize; 3] = [8, 4 << 10, 1 << 20];

pub fn use_the_rust_api() -> Result<()> {
    let job = Job::join()?;
    let mut device = job.device(0)?;
    exchange(job.rank(), |peer, outgoing, incoming| {
        let mut buffer = device.buffer(outgoing.len())?;
        buffer.copy_from_slice(outgoing);
        let ticket = device.post_send(peer, Tag::new(0), buffer).map_err(Error::from)?;
        device.recv_into(incoming)?;
        device.wait(ticket).map_err(Error::from)?;
        Ok(())
    })?;
    device.close()?;
    Ok(job.leave()?)
}

pub fn use_mpi(library: &Path) -> Result<()> {
    let mpi = Mpi::init(library)?;
    state(PML, mpi.pml()?)?;
    let maps = fs::read_to_string("/proc/self/maps")?;
    let component = maps.lines().find(|line| line.ends_with("/mca_btl_bytelane.so"));
    if let Some(path) = component.and_then(|line| line.get(line.find('/')?..)) {
        state(COMPONENT, path)?;
    }
    exchange(mpi.rank()?, |peer, outgoing, incoming| mpi.send_receive(peer, outgoing, incoming))?;
    mpi.finalize()
}

fn exchange(rank: u32, mut swap: impl FnMut(u32, &[u8], &mut [u8]) -> Result<()>) -> Result<()> {
    let peer = rank ^ 1;
    for length in LENGTHS {
        let [outgoing, expected] = [rank, peer].map(|sender| {
            let period: [u8; 251] = array::from_fn(|at| at as u8 + 1 + sender as u8);
            Vec::from_iter(period.into_iter().cycle().take(length))
        });
        let mut incoming = vec![0; length];
        swap(peer, &outgoing, &mut incoming)?;
        ensure!(incoming == expected, "a message of {length} bytes arrived changed");
    }
    Ok(state(DELIVERED, "8 B to 1 MiB arrived intact")?)
}

/// In one write, so that the ranks' lines do not mix.
pub fn state(name: &str, value: impl Display) -> io::Result<()> {
    io::stdout().write_all(format!("{PREFIX}{name}={value}\n").as_bytes())
}
