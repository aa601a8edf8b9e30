//! Finds what each transport can do by doing it, in a job of two ranks inside this process.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytelane::{AtomicOp, Device, Error, Job, JobBuilder, Settings, Span, Tag};
use serde::Serialize;

const TIME_LIMIT: Duration = Duration::from_secs(5);
const TAG: Tag = Tag::new(0);

/// Above any eager limit.
const LONG: usize = 256 << 10;

const OPERATIONS: usize = 4;

#[derive(Serialize)]
pub struct Transport {
    pub name: &'static str,
    pub available: bool,
    /// Those that gave the right result.
    pub operations: Vec<&'static str>,
    /// How it works here, or why it does not.
    pub details: String,
}

impl Transport {
    fn unavailable(name: &'static str, details: String) -> Self {
        Self { name, available: false, operations: Vec::new(), details }
    }

    pub fn does_everything(&self) -> bool {
        self.operations.len() == OPERATIONS
    }
}

pub fn transports(settings: &Settings) -> Vec<Transport> {
    let local = || Job::builder().set("fabric", "off");
    vec![tried("self", 0, local()), tried("shm", 1, local()), fabric(settings)]
}

/// The NICs that a job would use are only named, so that nothing listens on a real network.
pub fn fabric(settings: &Settings) -> Transport {
    let chosen = match bytelane::raw::describe_network(settings) {
        Ok(chosen) => chosen,
        Err(error) => return Transport::unavailable("fabric", error.to_string()),
    };
    let on_loopback = Job::builder().set("shared_memory", "off").set("interfaces", "lo");
    let trial = tried("fabric", 1, on_loopback.set("providers", "auto"));
    let details = format!("{chosen}; tried on loopback: {}", trial.details);
    Transport { available: true, details, ..trial }
}

pub fn tried(name: &'static str, peer: u32, job: JobBuilder) -> Transport {
    probe(name, peer, job)
        .unwrap_or_else(|error| Transport::unavailable(name, format!("{error:#}")))
}

/// Rank 0 tries everything on `peer`, to which the transport called `name` should lead.
fn probe(name: &'static str, peer: u32, job: JobBuilder) -> Result<Transport> {
    let jobs = job.set("report", "off").in_process(2)?;
    let (mut device, echoing_device) = (jobs[0].device(0)?, jobs[1].device(0)?);
    device.set_timeout(Some(TIME_LIMIT));
    let stop_echoing = echoing_device.waker();
    thread::scope(|scope| {
        let echoer = scope.spawn(|| echo(echoing_device));
        let transport = try_everything(name, &jobs, &mut device, peer);
        stop_echoing.wake();
        // If the far end failed, this one saw only that it had gone.
        echoer.join().expect("echoing does not panic")?;
        transport
    })
}

fn echo(mut device: Device) -> Result<(), Error> {
    let mut bytes = vec![0; LONG];
    loop {
        let echoed = device
            .recv_into(&mut bytes)
            .and_then(|envelope| device.send(envelope.source, TAG, &bytes[..envelope.len]));
        match echoed {
            Ok(()) => {}
            Err(Error::Woken) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

fn try_everything(
    name: &'static str,
    jobs: &[Job],
    device: &mut Device,
    peer: u32,
) -> Result<Transport> {
    let pattern: Vec<u8> = (0..LONG).map(|index| (index % 251) as u8).collect();
    round_trip(device, peer, &pattern[..8])?;

    let region = jobs[peer as usize].region(LONG)?;
    let span = jobs[0].open(&region.handle())?;
    let trials: [_; OPERATIONS - 1] = [
        ("long messages", round_trip(device, peer, &pattern)),
        ("atomics", swap_and_add(device, span)),
        ("put and get", put_and_get(device, span, &pattern)),
    ];

    let mut reports = jobs[0].report().into_iter();
    let report = reports.find(|report| report.transport == name);
    let mut details = report.context("another transport carried the messages")?.details;
    let mut operations = vec!["short messages"];
    for (operation, result) in trials {
        match result {
            Ok(()) => operations.push(operation),
            Err(error) => details += &format!("; {operation} failed: {error:#}"),
        }
    }
    Ok(Transport { name, available: true, operations, details })
}

fn round_trip(device: &mut Device, peer: u32, bytes: &[u8]) -> Result<()> {
    let mut outgoing = device.buffer(bytes.len())?;
    outgoing.copy_from_slice(bytes);
    let ticket = device.post_send(peer, TAG, outgoing).map_err(Error::from)?;
    let mut returned = vec![0; bytes.len()];
    device.recv_into(&mut returned)?;
    device.wait(ticket).map_err(Error::from)?;
    ensure!(returned == bytes, "a message came back changed");
    Ok(())
}

fn swap_and_add(device: &mut Device, span: Span) -> Result<()> {
    let word = span.slice(0..8)?;
    device.atomic(word, AtomicOp::Swap(7))?;
    ensure!(device.atomic(word, AtomicOp::Add(1))? == 7, "the word held a wrong value");
    Ok(())
}

fn put_and_get(device: &mut Device, span: Span, bytes: &[u8]) -> Result<()> {
    let mut returned = vec![0; bytes.len()];
    device.put(bytes, span)?;
    device.get(&mut returned, span)?;
    ensure!(returned == bytes, "the bytes came back changed");
    Ok(())
}
