//! Which way the bytes go, and what that asks of each process.

use std::time::Duration;
use std::{env, fs, thread};

use bytelane::{AtomicOp, Device, Job};

use crate::support::*;
use crate::{details, on_gpu, stand_in, two_processes};

/// Rank 0's GPU memory goes to rank 1's.
fn send_between_gpus(job: &Job, device: &mut Device, seed: usize) {
    let mut buffer = on_gpu(payload(seed + job.rank() as usize, MIB));
    if job.rank() == 0 {
        // Until the receiver is there, it may fetch the message into host memory.
        device.recv().unwrap();
        device.send_gpu(1, TAG, &buffer).unwrap();
    } else {
        device.send(0, TAG, b"ready").unwrap();
        device.recv_gpu(&mut buffer).unwrap();
        assert_same(&buffer.to_vec().unwrap(), payload(seed, MIB));
    }
}

/// As `cudaDeviceReset` does.
fn reset_gpu() {
    // SAFETY: the driver is loaded, and the function has this type.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        let reset = libc::dlsym(driver, c"cuDevicePrimaryCtxReset_v2".as_ptr());
        assert_eq!(
            std::mem::transmute::<*mut libc::c_void, extern "C" fn(i32) -> i32>(reset)(0),
            0
        );
    }
}

fn reset_between_transfers_and_before_leaving(job: &Job, device: &mut Device) {
    for round in 0..2 {
        send_between_gpus(job, device, 10 * round);
        device.barrier().unwrap();
        reset_gpu();
    }
}

#[test]
fn a_reset_of_the_gpu_leaves_no_stale_mapping() {
    two_processes(&[], reset_between_transfers_and_before_leaving);
}

#[test]
fn a_reset_of_the_gpu_leaves_no_stale_staging_memory() {
    two_processes(NETWORK, reset_between_transfers_and_before_leaving);
}

/// Drivers before CUDA 12 give a context no id.
#[test]
fn a_reset_of_the_gpu_is_noticed_without_an_id() {
    if stand_in::is_real() {
        return eprintln!("SKIPPED: only the stand-in can be made to fail");
    }
    two_processes(NETWORK, |job, device| {
        // SAFETY: no other thread of this rank reads the environment now.
        unsafe { env::set_var("CUDA_STAND_IN_FAIL", "context-id") };
        reset_between_transfers_and_before_leaving(job, device);
    });
}

#[test]
fn gpus_of_one_node_copy_by_ipc_though_addresses_are_reused() {
    two_processes(&[], |job, device| {
        (0..3).for_each(|round| send_between_gpus(job, device, 10 * round));
        assert!(!details(job).contains("staged"), "{}", details(job));
        if job.rank() == 0 {
            assert!(details(job).ends_with("GPU memory by CUDA IPC"), "{}", details(job));
            if let Some(counts) = stand_in::counts() {
                assert_eq!((counts.device_to_device, counts.device_to_host), (3 * MIB as u64, 0));
                assert_eq!((counts.ipc_opens, counts.handles_open), (3, 1));
                assert_eq!(counts.blocking_operations, 0);
            }
        }
    });
}

fn stage_when_ipc_fails(failure: &'static str, call: &'static str) {
    if stand_in::is_real() {
        return eprintln!("SKIPPED: only the stand-in can be made to fail");
    }
    two_processes(&[], move |job, device| {
        // SAFETY: no other thread of this rank reads the environment now.
        unsafe { env::set_var("CUDA_STAND_IN_FAIL", failure) };
        (0..2).for_each(|round| send_between_gpus(job, device, round));
        assert!(details(job).contains("staged through the host"), "{}", details(job));
        assert_eq!(details(job).contains(call), job.rank() == 1, "{}", details(job));
    });
}

#[test]
fn memory_that_cannot_be_exported_is_staged() {
    stage_when_ipc_fails("ipc-export", "cuIpcGetMemHandle");
}

#[test]
fn memory_that_cannot_be_opened_is_staged() {
    stage_when_ipc_fails("ipc-open", "cuIpcOpenMemHandle");
}

#[test]
fn a_rank_without_gpu_memory_never_loads_cuda() {
    two_processes(&[], |job, device| {
        if job.rank() == 0 {
            let window = device.gpu_window(on_gpu(payload(1, LONG))).unwrap();
            device.send_gpu(1, TAG, &on_gpu(payload(2, LONG))).unwrap();
            device.barrier().unwrap();
            return assert_same(&contents(&window), payload(3, LONG));
        }
        let (window, mut found) = (device.window(0).unwrap(), vec![0; LONG]);
        device.get(&mut found, window.on(0).unwrap()).unwrap();
        assert_same(&found, payload(1, LONG));
        expect(device, payload(2, LONG));
        let buffer = buffer_of(device, payload(3, LONG));
        let ticket = device.post_put(buffer, window.on(0).unwrap()).unwrap();
        device.wait(ticket).unwrap();
        device.barrier().unwrap();
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda"));
    });
}

#[test]
fn host_traffic_asks_nothing_of_cuda() {
    two_processes(&[], |job, device| {
        let (_unused, before) = (on_gpu(b"CUDA is running"), stand_in::counts());
        let (window, other) = (device.window(LONG).unwrap(), 1 - job.rank());
        device.put(payload(0, LONG), window.on(other).unwrap()).unwrap();
        for len in [8, LONG] {
            device.send(other, TAG, payload(1, len)).unwrap();
            expect(device, payload(1, len));
        }
        assert_eq!(stand_in::counts(), before);
        assert!(!details(job).contains("GPU"));
    });
}

fn reach_a_target_that_makes_no_call(job: &Job, device: &mut Device) {
    let window = device.gpu_window(on_gpu(payload(1, 3 * MIB))).unwrap();
    let done = device.window(8).unwrap();
    if job.rank() == 0 {
        let (mut buffer, span) = (on_gpu(&[0; 3 * MIB]), window.on(1).unwrap());
        device.get_gpu(&mut buffer, span).unwrap();
        assert_same(&buffer.to_vec().unwrap(), payload(1, 3 * MIB));
        device.put(payload(2, 3 * MIB), span).unwrap();
        device.atomic(done.on(1).unwrap(), AtomicOp::Add(1)).unwrap();
    } else {
        while contents(&done) == [0; 8] {
            thread::sleep(Duration::from_millis(1));
        }
        assert_same(&contents(&window), payload(2, 3 * MIB));
    }
    device.barrier().unwrap();
}

#[test]
fn a_local_target_need_not_take_part() {
    two_processes(&[], reach_a_target_that_makes_no_call);
}

#[test]
fn a_remote_target_need_not_take_part() {
    two_processes(NETWORK, reach_a_target_that_makes_no_call);
}
