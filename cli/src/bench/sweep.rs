//! Runs this process's threads through every size, and brings their timings to rank 0.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Barrier};
use std::thread;

use anyhow::{Context, Result, anyhow};
use bytelane::{Endpoint, Job};

use super::lane::Lane;
use super::options::Plan;
use super::row::Row;
use super::sampling::{self, Timing};
use super::{cores, sizes, workload};

/// Where the two ends of each lane are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// The first half of the ranks lead the second half, as in the OSU benchmarks.
    Ranks,
    /// The first half of the devices lead the second half.
    OneProcess,
}

/// A thread's part in the benchmark.
struct Seat {
    device: u16,
    cpu: Option<usize>,
    partner: Endpoint,
    leads: bool,
    lane: u32,
}

struct Shared {
    job: Job,
    plan: Plan,
    local_threads: Barrier,
}

/// What a thread has gathered for one size; nothing, unless it leads on rank 0.
type Report = Result<Vec<Timing>>;

/// Only rank 0 calls `on_row`.
pub fn run(
    job: Job,
    plan: &Plan,
    layout: Layout,
    mut on_row: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    let seats = seats(&job, plan.options.threads, layout)?;
    let local_threads = Barrier::new(seats.len());
    let shared = Arc::new(Shared { job, plan: plan.clone(), local_threads });
    let (sender, reports) = mpsc::channel();

    // Not scoped: after an error the process must end while threads still wait for their partners.
    let mut threads = Vec::new();
    for seat in seats {
        let (shared, sender) = (Arc::clone(&shared), sender.clone());
        let thread = thread::Builder::new().spawn(move || {
            take_part(&shared, &seat, &sender).inspect_err(|error| {
                let _ = sender.send(Err(anyhow!("rank {}: {error:#}", shared.job.rank())));
            })
        });
        threads.push(thread.context("cannot start a thread; lower --threads")?);
    }
    drop(sender);

    for &size in &plan.sizes {
        let mut lanes = Vec::new();
        for _ in &threads {
            lanes.extend(reports.recv()??);
        }
        if !lanes.is_empty() {
            on_row(Row::of_lanes(size, plan.options.benchmark.unit(), &lanes))?;
        }
    }
    for thread in threads {
        thread.join().map_err(|_| anyhow!("a thread panicked"))??;
    }
    Ok(Arc::into_inner(shared).expect("the threads have ended").job.leave()?)
}

fn seats(job: &Job, threads: u16, layout: Layout) -> Result<Vec<Seat>> {
    let cpus = cores::allowed()?;
    let (rank, pairs) = (job.rank(), job.size() / 2);
    let between_ranks = |device: u16| Seat {
        device,
        // With any other count the cores may be shared with other ranks, and pins could collide.
        cpu: (cpus.len() == usize::from(threads))
            .then(|| cpus[(usize::from(device) + rank as usize) % cpus.len()]),
        partner: Endpoint::from(((rank + pairs) % job.size(), device)),
        leads: rank < pairs,
        lane: rank % pairs * u32::from(threads) + u32::from(device),
    };
    let within_process = |device: u16| Seat {
        device,
        cpu: (cpus.len() >= usize::from(2 * threads)).then(|| cpus[usize::from(device)]),
        partner: Endpoint::from((rank, (device + threads) % (2 * threads))),
        leads: device < threads,
        lane: (device % threads).into(),
    };
    Ok(match layout {
        Layout::Ranks => (0..threads).map(between_ranks).collect(),
        Layout::OneProcess => (0..2 * threads).map(within_process).collect(),
    })
}

fn take_part(shared: &Shared, seat: &Seat, reports: &Sender<Report>) -> Result<()> {
    // First, so that the device's memory lies near the core.
    seat.cpu.map(cores::pin_this_thread).transpose()?;
    let device = shared.job.device(seat.device)?;
    let (partner, gpu) = (seat.partner, shared.plan.options.memory.gpu()?);
    let mut lane = Lane { device, partner, leads: seat.leads, number: seat.lane, gpu };
    for &size in &shared.plan.sizes {
        let timing = measure(shared, &mut lane, size)
            .with_context(|| format!("at {}", sizes::label(size)))?;
        let _ = reports.send(Ok(gather(&shared.job, &mut lane, timing)?));
    }
    meet_every_thread(shared, &mut lane)?;
    Ok(lane.device.close()?)
}

fn measure(shared: &Shared, lane: &mut Lane, size: usize) -> Result<Option<Timing>> {
    let mut work = workload::prepare(&shared.job, lane, &shared.plan, size)?;
    meet_every_thread(shared, lane)?;
    let timing = if lane.leads {
        Some(sampling::lead(lane, &mut *work, &shared.plan, size)?)
    } else {
        sampling::follow(lane, &mut *work)?;
        None
    };
    // Until here, a timing sent to rank 0 could be taken for its partner's message.
    meet_every_thread(shared, lane)?;
    Ok(timing)
}

fn meet_every_thread(shared: &Shared, lane: &mut Lane) -> Result<()> {
    shared.local_threads.wait();
    Ok(lane.device.barrier()?)
}

fn gather(job: &Job, lane: &mut Lane, timing: Option<Timing>) -> Report {
    let Some(timing) = timing else { return Ok(Vec::new()) };
    if job.rank() != 0 {
        lane.send_note(Endpoint::from((0, lane.device.endpoint().device)), &timing)?;
        return Ok(Vec::new());
    }
    (1..job.size() / 2).map(|_| lane.receive_note()).chain([Ok(timing)]).collect()
}
