//! NCCL registers one buffer for each of the connections that share it.

use std::fs;

use crate::abi::Net;
use crate::efa::P5;
use crate::gpu_memory::{MODERN, provider_count, run};
use crate::job;
use crate::ring::{Place, Ring};

const LEN: usize = 1 << 20;

fn open_dma_bufs() -> usize {
    let files = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let targets = files.filter_map(|file| fs::read_link(file.path()).ok());
    targets.filter(|target| target.to_string_lossy().contains("dma-buf")).count()
}

#[test]
fn a_shared_buffer_is_registered_once_and_serves_until_its_last_handle_goes() {
    let p5 = P5::new();
    for place in [Place::Host, Place::DmaBuf] {
        run(p5.job(&format!("{MODERN} dma_buf")), |rank, net| {
            let mut rings = Vec::from_iter((0..4).map(|at| Ring::join(rank, net, &at.to_string())));
            (rings[0].sources, rings[0].targets) = (place, place);
            let first = (rings[0].outgoing(LEN, 1), rings[0].incoming(LEN));
            let costs = || (provider_count("strict_registrations"), open_dma_bufs());
            let before = costs();
            let mut others = Vec::from_iter(
                rings.iter().map(|it| (first.0.again(it.to_next), first.1.again(it.from_last))),
            );
            assert_eq!((costs(), before.1), (before, if place == Place::Host { 0 } else { 2 }));

            let (ring, (outgoing, incoming)) = (&rings[0], others.swap_remove(0));
            let receive = ring.receive(&[incoming.all()]);
            drop((first, others));
            for request in [ring.send(outgoing.all()), receive] {
                net.wait(request).unwrap();
            }
            assert!(incoming.holds(LEN, 1));
            drop((outgoing, incoming));
            assert_eq!(open_dma_bufs(), 0);
        });
    }
}

#[test]
fn a_late_sender_cannot_fill_an_abandoned_receive_through_anothers_registration() {
    job(2).each_rank(|rank| {
        let net = Net::start(12);
        let (lasting, aborted) =
            (Ring::join(rank, &net, "lasting"), Ring::join(rank, &net, "aborted"));
        if rank.index == 0 {
            let (late, due) = (aborted.outgoing(LEN, 1), lasting.outgoing(LEN, 2));
            // Polling for this takes in the offer that was made before it.
            let note = lasting.incoming(1);
            net.wait(lasting.receive(&[note.all()])).unwrap();
            rank.barrier("offered");
            rank.barrier("abandoned");
            _ = net.wait(aborted.send(late.all()));
            rank.barrier("tried");
            net.wait(lasting.send(due.all())).unwrap();
        } else {
            let kept = lasting.incoming(LEN);
            let (abandoned, note) = (kept.again(aborted.from_last), lasting.outgoing(1, 0));
            aborted.receive(&[abandoned.all()]);
            net.wait(lasting.send(note.all())).unwrap();
            rank.barrier("offered");
            drop(abandoned);
            rank.barrier("abandoned");
            rank.barrier("tried");
            assert!(kept.holds(0, 0));
            net.wait(lasting.receive(&[kept.all()])).unwrap();
            assert!(kept.holds(LEN, 2));
        }
        rank.barrier("done");
    });
}
