//! A p5 whose stand-in EFA reaches the memory of a stand-in GPU, which faults if the CPU touches it.

use std::env;

use bytelane_cuda::Context;
use bytelane_cuda_stand_in as stand_in;
use bytelane_tests::{Launch, Rank};
use libloading::Library;

use crate::abi::{DMA_BUF, GPU, HOST, Net, SYSTEM_ERROR, log};
use crate::devices::field;
use crate::efa::P5;
use crate::job;
use crate::ring::{Place, Ring};
use crate::transfers::{REQUESTS, pass_on};

pub const MODERN: &str = "hmem version=0x10014 native_writes";

/// As NCCL does, it starts CUDA first. NCCL's kernel waits for the plugin, and may be on the default
/// stream, so one runs there throughout.
pub fn run(job: Launch, body: impl FnOnce(&Rank, &Net)) {
    job.env("TEST_GPU", "stand-in").each_rank(|rank| {
        stand_in::load();
        Context::open(0).unwrap();
        let _kernel = stand_in::Kernel::launch();
        body(rank, &Net::start(12));
    });
}

fn pointer_support(net: &Net) -> i32 {
    field(&net.properties(0).unwrap(), 24)
}

/// What the stand-in provider's `function` has counted.
pub fn provider_count(function: &str) -> usize {
    // SAFETY: the library is loaded already, and the function has this type.
    unsafe {
        let library = Library::new("libfabric.so.1").unwrap();
        library.get::<extern "C" fn() -> usize>(function.as_bytes()).unwrap()()
    }
}

#[test]
fn it_advertises_only_what_the_provider_has() {
    let p5 = P5::new();
    for (job, expected) in [
        (job(1), HOST),
        (p5.job("native_writes hmem version=0x10012"), HOST | GPU),
        (p5.job(MODERN), HOST | GPU | DMA_BUF),
        (p5.job(&format!("{MODERN} no_peer_to_peer")), HOST),
        (p5.job(MODERN).env("BYTELANE_GPU_DIRECT", "off"), HOST),
    ] {
        run(job.env("BYTELANE_REQUIRE_GDR", "off"), |_, net| {
            assert_eq!(pointer_support(net), expected)
        });
    }
}

#[test]
fn gpu_and_host_memory_mix_and_each_receive_into_a_gpu_is_flushed() {
    let p5 = P5::new();
    // Under the second only a dma-buf registers, and under the third none does.
    for (rules, gpu) in [
        (MODERN.into(), Place::Gpu),
        (format!("{MODERN} dma_buf"), Place::DmaBuf),
        (format!("{MODERN} no_import"), Place::DmaBuf),
    ] {
        run(p5.job(&rules), |rank, net| {
            let mut ring = Ring::join(rank, net, "ring");
            for places in [(gpu, gpu), (gpu, Place::Host), (Place::Host, gpu)] {
                (ring.sources, ring.targets) = places;
                [5000, 300_000].into_iter().for_each(|len| pass_on(rank, net, &ring, len));
            }
            assert_eq!(stand_in::counts().unwrap().flushes, 4 * REQUESTS as u64);
        });
    }
}

#[test]
fn a_gpu_that_cannot_flush_gives_an_error() {
    let p5 = P5::new();
    run(p5.job(MODERN).env("CUDA_STAND_IN_FAIL", "flush"), |rank, net| {
        let mut ring = Ring::join(rank, net, "ring");
        ring.targets = Place::Gpu;
        assert_eq!(net.flush(ring.from_last, ring.incoming(8).all()), Err(SYSTEM_ERROR));
        assert!(log().contains("NCCL_NET_GDR_LEVEL=LOC"));
    });
}

#[test]
fn with_128_byte_order_nccl_keeps_its_protocols_and_every_byte_is_an_aligned_write() {
    let p5 = P5::new();
    run(p5.job(&format!("{MODERN} ordered=99")), |rank, net| {
        assert!(env::var("NCCL_PROTO").is_err());
        let ring = Ring::join(rank, net, "ring");
        pass_on(rank, net, &ring, 16);
        assert!(provider_count("strict_ordered_writes") >= REQUESTS);
        pass_on(rank, net, &ring, 300_001);
    });
}

#[test]
fn the_first_endpoint_settles_the_order() {
    let p5 = P5::new();
    run(p5.job(MODERN), |_, net| {
        assert_eq!(env::var("NCCL_PROTO").as_deref(), Ok("simple"));
        net.close_listener(net.listen(1).unwrap().0);
    });
    run(p5.job(&format!("{MODERN} ordered=4")), |_, net| {
        assert_eq!(net.listen(1).map(drop), Err(SYSTEM_ERROR));
        assert!(log().contains("which the first could"));
    });
}
