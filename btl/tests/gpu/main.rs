//! Transfers of GPU memory between processes, on the stand-in driver or, with
//! `TEST_GPU=real`, on a GPU.

#[path = "../common/ranks.rs"]
mod ranks;
#[allow(dead_code, reason = "the other suite uses the rest")]
#[path = "../api/support.rs"]
mod support;

mod communicators;
mod failures;
mod mixes;
mod paths;

use bytelane::gpu::{Buffer, Context, Kind};
use bytelane::{Device, Job};
use bytelane_cuda_stand_in as stand_in;

use crate::ranks::Changes;

/// Runs `body` on both ranks of a job of processes, neither of which has loaded CUDA.
fn two_processes(changes: Changes<'_>, body: impl FnOnce(&Job, &mut Device) + Send + 'static) {
    ranks::processes(2, &[], changes, |job| {
        let mut device = job.device(0).unwrap();
        body(&job, &mut device);
        device.close().unwrap();
        job.leave().unwrap();
    });
}

fn buffer(kind: Kind, bytes: &[u8]) -> Buffer {
    stand_in::load();
    let mut buffer = Buffer::new(Context::open(0).unwrap(), kind, bytes.len()).unwrap();
    buffer.write(0, bytes).unwrap();
    buffer
}

fn on_gpu(bytes: &[u8]) -> Buffer {
    buffer(Kind::Device, bytes)
}

/// How the other rank has been reached.
fn details(job: &Job) -> String {
    let mut reports = job.report().into_iter();
    reports.find(|report| report.peer.process.rank != job.rank()).unwrap().details
}
