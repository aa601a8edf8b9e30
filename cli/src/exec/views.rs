//! Tells each rank of a node which GPUs the others see, since the launcher may have dealt them out.
//!
//! The first rank listens on an abstract socket, and sends everyone all that it has been told.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use bytelane::modex::LocalRank;
use bytelane_hwloc::{Gpu, PciAddress};
use rustix::net::sockopt::{self, Timeout};
use rustix::process::geteuid;

/// A rank that sees every GPU, or has a network namespace of its own, never comes.
const PATIENCE: Duration = Duration::from_secs(5);

/// Each is the same for all ranks of a job, under a launcher that sets it.
const JOB: [&str; 7] = [
    "PMIX_NAMESPACE",
    "PMIX_SERVER_TMPDIR",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "PALS_APID",
    "MPIRUN_ID",
    "MASTER_PORT",
];

/// A rank, and the address and partition of each of its GPUs.
type View = (u32, Vec<(String, u32)>);

/// By rank.
pub fn exchange(rank: LocalRank, gpus: &[Gpu]) -> Result<Vec<Vec<(PciAddress, u32)>>> {
    let own = (rank.index, gpus.iter().map(|gpu| (gpu.pci.to_string(), gpu.partition)).collect());
    let job =
        BuildHasherDefault::<DefaultHasher>::default().hash_one((JOB.map(env::var_os), rank.count));
    let address =
        SocketAddr::from_abstract_name(format!("bytelane-gpus-{}-{job:x}", geteuid().as_raw()))?;
    let mut views =
        if rank.index == 0 { collect(&address, own, rank.count) } else { ask(&address, &own) }?;
    views.sort();
    ensure!(views.iter().map(|view| view.0).eq(0..rank.count), "the ranks of two jobs have met");
    let parse = |(pci, partition): (String, u32)| Ok((pci.parse()?, partition));
    views.into_iter().map(|view| view.1.into_iter().map(parse).collect()).collect()
}

fn collect(address: &SocketAddr, own: View, count: u32) -> Result<Vec<View>> {
    let listener = UnixListener::bind_addr(address)?;
    sockopt::set_socket_timeout(&listener, Timeout::Recv, Some(PATIENCE))?;
    let (mut views, mut streams) = (vec![own], Vec::new());
    for _ in 1..count {
        let stream = listener.accept()?.0;
        views.push(serde_json::from_str(&read_line(&stream)?)?);
        streams.push(stream);
    }
    let line = serde_json::to_string(&views)?;
    streams.iter().try_for_each(|mut stream| writeln!(stream, "{line}"))?;
    Ok(views)
}

fn ask(address: &SocketAddr, own: &View) -> Result<Vec<View>> {
    let start = Instant::now();
    let mut stream = loop {
        match UnixStream::connect_addr(address) {
            Err(error)
                if error.kind() == ErrorKind::ConnectionRefused && start.elapsed() < PATIENCE =>
            {
                thread::sleep(start.elapsed() / 8);
            }
            connected => break connected?,
        }
    };
    writeln!(stream, "{}", serde_json::to_string(own)?)?;
    Ok(serde_json::from_str(&read_line(&stream)?)?)
}

/// Anyone can reach an abstract socket.
fn read_line(stream: &UnixStream) -> io::Result<String> {
    if sockopt::socket_peercred(stream)?.uid != geteuid() {
        return Err(ErrorKind::PermissionDenied.into());
    }
    stream.set_read_timeout(Some(2 * PATIENCE))?;
    BufReader::new(stream).lines().next().unwrap_or(Err(ErrorKind::UnexpectedEof.into()))
}
