//! How connections, peers and the plugin itself end.

use std::{fs, process};

use crate::abi::{Net, Part, REMOTE_ERROR, VERSIONS, log, until};
use crate::job;
use crate::ring::Ring;
use crate::transfers::{REQUESTS, SHORT_AND_LONG, pass_on};

fn engines() -> usize {
    let threads = fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().path());
    let names = threads.filter_map(|thread| fs::read_to_string(thread.join("comm")).ok());
    names.filter(|name| name == "bytelane\n").count()
}

#[test]
fn the_plugin_starts_again_after_finalize_and_dlclose_and_leaves_no_thread() {
    job(2).each_rank(|rank| {
        for version in VERSIONS {
            let net = Net::start(version);
            let ring = Ring::join(rank, &net, &version.to_string());
            pass_on(rank, &net, &ring, 5000);
            assert_eq!(engines(), 1);
            drop(ring);
            net.finalize();
            until(|| (engines() == 0).then_some(()));
        }
    });
}

#[test]
fn one_communicators_finalize_leaves_anothers_connections_alone() {
    job(2).each_rank(|rank| {
        let [first, second] = [11, 11].map(Net::start);
        let ring = Ring::join(rank, &second, "ring");
        first.finalize();
        pass_on(rank, &second, &ring, 5000);
    });
}

#[test]
fn memory_can_be_freed_and_connections_closed_with_requests_in_flight() {
    // The C library then unmaps each long buffer as it is freed, so that a late use would fault.
    job(2).env("MALLOC_MMAP_THRESHOLD_", "65536").each_rank(|rank| {
        let net = Net::start(11);
        let lasting = Ring::join(rank, &net, "lasting");
        for (round, len) in [5000, 1 << 20].repeat(4).into_iter().enumerate() {
            let ring = Ring::join(rank, &net, &round.to_string());
            let memories = Vec::from_iter(
                (0..REQUESTS).map(|at| (ring.outgoing(len, at), ring.incoming(len))),
            );
            let requests = memories.iter().map(|(outgoing, incoming)| {
                ring.receive(&[incoming.all()]);
                ring.send(outgoing.all())
            });
            // Each round leaves its transfers at another stage.
            Vec::from_iter(requests)
                .into_iter()
                .take(round)
                .for_each(|request| _ = net.wait(request));
        }
        pass_on(rank, &net, &lasting, 1 << 20);
    });
}

#[test]
fn a_peers_closing_fails_the_requests_that_wait_for_it() {
    job(2).each_rank(|rank| {
        let net = Net::start(11);
        let (_lasting, ring) = (Ring::join(rank, &net, "lasting"), Ring::join(rank, &net, "ring"));
        if rank.index == 0 {
            let (outgoing, incoming) = (ring.outgoing(9, 0), ring.incoming(9));
            for _ in ["before the news", "after it"] {
                for request in [ring.send(outgoing.all()), ring.receive(&[incoming.all()])] {
                    assert_eq!(net.wait(request), Err(REMOTE_ERROR));
                }
            }
            assert!(log().contains("it has closed the connection"));
        } else {
            drop(ring);
        }
        rank.barrier("seen");
    });
}

#[test]
fn a_caller_of_a_closed_listener_gets_an_error() {
    job(1).each_rank(|_| {
        let net = Net::start(11);
        let [(_, _), (closed, mut handle)] = [0, 0].map(|device| net.listen(device).unwrap());
        net.close_listener(closed);
        let comm = until(|| net.connect(0, &mut handle).unwrap());
        let request = net.send(comm, Part::NOTHING).unwrap().unwrap();
        assert_eq!(net.wait(request), Err(REMOTE_ERROR));
        net.close_send(comm);
    });
}

#[test]
fn a_dead_peer_gives_errors_that_name_it() {
    for len in SHORT_AND_LONG {
        job(2).env("BYTELANE_PEER_TIMEOUT", "3s").each_rank(|rank| {
            let net = Net::start(11);
            let ring = Ring::join(rank, &net, "ring");
            pass_on(rank, &net, &ring, len);
            let (outgoing, incoming) = (ring.outgoing(len, 0), ring.incoming(len));
            if rank.index == 1 {
                rank.publish("handle", &net.listen(0).unwrap().1);
                rank.publish("pid", process::id().to_string().as_bytes());
                rank.fetch("ready", 0);
                // SAFETY: it ends the process at once, as a crash would.
                unsafe { libc::_exit(0) };
            }
            let requests = [ring.send(outgoing.all()), ring.receive(&[incoming.all()])];
            rank.publish("ready", &[]);
            assert_eq!(requests.map(|it| net.wait(it)), [Err(REMOTE_ERROR), Err(REMOTE_ERROR)]);
            let pid = String::from_utf8(rank.fetch("pid", 1)).unwrap();
            assert!(log().contains(&format!("process {pid} on ")));
            let mut handle = rank.fetch("handle", 1).try_into().unwrap();
            assert_eq!(net.connect(0, &mut handle), Err(REMOTE_ERROR));
        });
    }
}
