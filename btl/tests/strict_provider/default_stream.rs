//! Engines that follow the default stream, on a NIC that reaches GPU memory. The Open MPI suite
//! covers IPC and staging.

use std::ptr::slice_from_raw_parts_mut;
use std::time::{Duration, Instant};

use bytelane::gpu::{Buffer, Context, Kind};
use bytelane::modex::ProcessName;
use bytelane::raw::{Device, Engine, Event, Posted};
use bytelane::settings::Source;
use bytelane::transport::{Key, Operation, Remote};
use bytelane::{Address, Settings};
use bytelane_cuda_stand_in::{self as stand_in, Kernel};

use crate::gpu_direct::LONG;
use crate::shim::obeying;
use crate::{EFA, NETWORK};

fn start(rank: u32) -> (Engine, Device) {
    let mut settings = Settings::default();
    for (name, value) in NETWORK.iter().chain(&[("gpu_direct", "on")]) {
        settings.set(name, value, Source::Program).unwrap();
    }
    let builder = Engine::builder(ProcessName { job: 1, rank }, settings);
    let engine = builder.follow_default_stream().start().unwrap();
    // SAFETY: the other engine names only this test's buffers.
    unsafe { engine.expose_address_space() };
    let device = engine.device(0).unwrap();
    (engine, device)
}

fn address_of(buffer: &Buffer) -> Remote {
    let key = if buffer.kind().is_on_host() { Key::ADDRESS_SPACE } else { Key::GPU_ADDRESS_SPACE };
    Remote { key, address: buffer.as_ptr() as u64 }
}

fn operation(local: &Buffer, remote: &Buffer, is_put: bool) -> Operation {
    let (bytes, local_key) =
        (slice_from_raw_parts_mut(local.as_ptr(), LONG), address_of(local).key);
    match is_put {
        true => Operation::Put { from: bytes, local_key, to: address_of(remote) },
        false => Operation::Get { from: address_of(remote), to: bytes, local_key },
    }
}

/// The target's service thread does its part.
fn completes_within(device: &mut Device, limit: Duration) -> bool {
    let start = Instant::now();
    while start.elapsed() < limit {
        if let Some(Event::Completion(completion)) = device.poll() {
            completion.result.unwrap();
            return true;
        }
    }
    false
}

#[test]
fn a_nic_waits_for_the_default_stream_at_either_end() {
    obeying(&format!("{EFA} hmem"), || {
        let (device, host) = (Kind::Device, Kind::Host);
        stand_in::load();
        let gpu = Context::open(0).unwrap();
        let ((origin, mut initiator), (target, _)) = (start(0), start(1));
        let peer = initiator.connect(&Address::new(target.record(), 0).unwrap()).unwrap();
        for kinds in [[device, device], [device, host], [host, device]] {
            for is_put in [false, true] {
                let [mut local, mut remote] =
                    kinds.map(|kind| Buffer::new(gpu, kind, LONG).unwrap());
                let transfer = operation(&local, &remote, is_put);
                let (from, to) = if is_put { (&mut local, &remote) } else { (&mut remote, &local) };
                let (kernel, copied) = (Kernel::launch(), stand_in::counts().unwrap());
                // SAFETY: the buffers outlive the fills and the transfer.
                unsafe {
                    match from.as_mut_slice() {
                        Some(bytes) => bytes.fill(1),
                        None => kernel.then_fill(from.as_ptr(), 1, LONG),
                    }
                    if to.kind() == device {
                        kernel.then_fill(to.as_ptr(), 2, LONG);
                    }
                    assert_eq!(initiator.post(peer, transfer, 0).unwrap(), Posted::Pending);
                }
                assert!(!completes_within(&mut initiator, Duration::from_millis(50)));
                drop(kernel);
                assert!(completes_within(&mut initiator, Duration::from_secs(20)));
                let now = stand_in::counts().unwrap();
                assert_eq!(now.host_to_device, copied.host_to_device, "{:?}", origin.report());
                assert_eq!(now.device_to_host, copied.device_to_host, "{:?}", target.report());
                assert!(to.to_vec().unwrap() == [1; LONG]);
            }
        }
    });
}
