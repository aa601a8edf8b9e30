//! The twin of `huge.c`, and the same lengths through a window.

use std::slice;

use bytelane::{Job, Result};
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::payload::{Payload, TAG};

/// Page faults would otherwise take most of the time.
fn leak_huge_pages(len: usize) -> &'static mut [u8] {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new, all zeros, and never unmapped.
    unsafe {
        let start = mm::mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::PRIVATE);
        let start = start.expect("there should be enough memory");
        libc::madvise(start, len, libc::MADV_HUGEPAGE);
        slice::from_raw_parts_mut(start.cast(), len)
    }
}

pub fn send(lens: &[usize]) -> Result<()> {
    let job = Job::join()?;
    let (mut device, memory) = (job.device(0)?, leak_huge_pages(lens[0]));
    for (sequence, &len) in lens.iter().enumerate() {
        let (payload, bytes) = (Payload(0, 0, sequence), &mut memory[..len]);
        if job.rank() == 0 {
            payload.fill(bytes);
            device.send(1, TAG, bytes)?;
        } else {
            let found = device.recv_into(bytes)?.len;
            payload.check(&bytes[..found], len);
        }
    }
    device.close()?;
    job.leave()
}

pub fn put_and_get(lens: &[usize]) -> Result<()> {
    let job = Job::join()?;
    let mut device = job.device(0)?;
    let window = device.window(if job.rank() == 1 { lens[0] } else { 0 })?;
    if job.rank() == 0 {
        let memory = leak_huge_pages(lens[0]);
        for (sequence, &len) in lens.iter().enumerate() {
            let (payload, bytes) = (Payload(0, 0, sequence), &mut memory[..len]);
            let span = window.on(1)?.slice(0..len)?;
            payload.fill(bytes);
            device.put(bytes, span)?;
            bytes.fill(0);
            device.get(bytes, span)?;
            payload.check(bytes, len);
        }
    }
    device.barrier()?;
    device.close()?;
    job.leave()
}
