//! A NIC that reaches GPU memory. The stand-in GPU's faults if anything else touches it.

use std::thread;

use bytelane::gpu::{Buffer, Context, Kind};
use bytelane::{Job, Tag};
use bytelane_cuda_stand_in as stand_in;

use crate::ranks::{builder, ranks};
use crate::shim::obeying;
use crate::{CXI, EFA, MIB, NETWORK, VERBS};

/// Worth registering for one transfer.
pub const LONG: usize = 2 * MIB;

fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + seed) % 251) as u8).collect()
}

fn filled(kind: Kind, seed: usize, len: usize) -> Buffer {
    let mut buffer = Buffer::new(Context::open(0).unwrap(), kind, len).unwrap();
    buffer.write(0, &pattern(seed, len)).unwrap();
    buffer
}

/// Rank 0 gets, puts and sends memory of `kind`. Returns its report.
fn exchange(job: &Job, kind: Kind, len: usize) -> String {
    let mut device = job.device(0).unwrap();
    let window = device.gpu_window(filled(kind, 1, len)).unwrap();
    let mut buffer = filled(kind, 2, len);
    if job.rank() == 0 {
        device.get_gpu(&mut buffer, window.on(1).unwrap()).unwrap();
        device.put_gpu(&filled(kind, 3, len), window.on(1).unwrap()).unwrap();
        device.send_gpu(1, Tag::new(0), &buffer).unwrap();
    } else {
        device.recv_gpu(&mut buffer).unwrap();
        let mut found = vec![0; len];
        window.read(0, &mut found).unwrap();
        assert!(found == pattern(3, len) && buffer.to_vec().unwrap() == pattern(1, len));
    }
    device.barrier().unwrap();
    job.report().into_iter().map(|peer| peer.details).collect()
}

/// With CUDA started before the job, as `gpu_direct` needs by default.
fn with_cuda(rules: &str, body: fn(&Job)) {
    obeying(rules, move || {
        stand_in::load();
        Context::open(0).unwrap();
        ranks(2, NETWORK, body);
    });
}

#[test]
fn device_memory_is_not_staged() {
    let only_by_dma_buf = format!("{EFA} hmem dma_buf version=0x10014");
    let on_cxi =
        ["version=0x20000", "version=0x20005 dma_buf"].map(|it| format!("{CXI} hmem {it}"));
    let others = [format!("{EFA} hmem"), format!("{VERBS} hmem"), only_by_dma_buf];
    for rules in others.into_iter().chain(on_cxi) {
        with_cuda(&rules, |job| {
            let details = exchange(job, Kind::Device, LONG + 3);
            assert!(!details.contains("staged"), "{details}");
            assert!(details.contains("GPU memory by RDMA"), "{details}");
            // Registering costs more than staging so little.
            assert!(exchange(job, Kind::Device, 100).contains("staged") || job.rank() == 1);
        });
    }
}

#[test]
fn memory_that_the_nic_cannot_reach_is_staged() {
    for rules in [
        EFA.into(),
        format!("{EFA} hmem dma_buf"),
        format!("{EFA} hmem no_peer_to_peer"),
        // It cannot be kept from calling CUDA, as it lacks the option, or GDRCopy.
        format!("{CXI} hmem version=0x10016"),
        format!("{CXI} hmem version=0x20000 no_peer_to_peer"),
        // It would misread a dma-buf.
        format!("{CXI} hmem version=0x20003 dma_buf"),
    ] {
        with_cuda(&rules, |job| assert!(exchange(job, Kind::Device, LONG).contains("staged")));
    }
    with_cuda(&format!("{EFA} hmem"), |job| {
        assert!(exchange(job, Kind::Managed, LONG).contains("staged"));
    });
}

#[test]
fn a_job_that_joins_before_cuda_starts_asks_only_if_told_to() {
    obeying(&format!("{EFA} hmem"), || {
        stand_in::load();
        let told = [NETWORK[0], NETWORK[1], ("gpu_direct", "on")];
        let [untold, told] =
            [NETWORK, &told].map(|changes| builder(changes).in_process(2).unwrap());
        assert_eq!(stand_in::counts().unwrap().initializations, 0);
        for (jobs, is_direct) in [(untold, false), (told, true)] {
            let reports = thread::scope(|scope| {
                let ranks =
                    jobs.iter().map(|job| scope.spawn(|| exchange(job, Kind::Device, LONG)));
                Vec::from_iter(ranks)
                    .into_iter()
                    .map(|rank| rank.join().unwrap())
                    .collect::<String>()
            });
            assert_eq!(reports.contains("GPU memory by RDMA"), is_direct, "{reports}");
        }
    });
}
