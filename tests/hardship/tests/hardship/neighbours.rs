//! Other jobs and other processes on the same node.

use std::fs::File;
use std::io::{IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::Duration;

use bytelane_tests::Job;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix,
    SocketType,
};

use crate::face::{Face, Path};
use crate::stage::Stage;

on_both_faces!(four_jobs_run_at_once, strangers_call_amid_traffic);

/// Their ranks have the same numbers, and none stops until all are under way.
fn four_jobs_run_at_once(face: Face) {
    for path in Path::EACH_TRANSPORT {
        let stages = [(); 4].map(|()| Stage::new());
        let jobs = stages.each_ref().map(|stage| path.imposed_on(stage.steady(face)));
        let outcomes = Job::run_together(jobs.each_ref(), || {
            stages.iter().for_each(|stage| stage.await_flag("under-way"));
            stages.iter().for_each(|stage| stage.raise_flag("stop"));
        });
        outcomes.iter().for_each(|outcome| path.assert_taken(outcome));
    }
}

fn call(socket_name: &str) -> File {
    let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    let address = SocketAddrUnix::new_abstract_name(socket_name.as_bytes()).unwrap();
    net::connect(&socket, &address).unwrap();
    set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_secs(30))).unwrap();
    socket.into()
}

/// Everything that the rank says before it hangs up.
fn answer_to(socket_name: &str, packet: &[u8]) -> String {
    let (mut socket, mut answer) = (call(socket_name), [0; 1024]);
    let stand_in = File::open("/dev/null").unwrap();
    let queues_and_doorbell = [stand_in.as_fd(); 2];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut files = SendAncillaryBuffer::new(&mut space);
    files.push(SendAncillaryMessage::ScmRights(&queues_and_doorbell));
    net::sendmsg(&socket, &[IoSlice::new(packet)], &mut files, SendFlags::NOSIGNAL).unwrap();
    let len = socket.read(&mut answer).unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap(), 0, "the stranger was kept");
    String::from_utf8_lossy(&answer[..len]).into()
}

fn strangers_call_amid_traffic(face: Face) {
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    let stage = Stage::new();
    let mut silent = None;
    let outcome = stage.amid(&stage.steady(face), || {
        let name = stage.rank(0).unwrap().socket_name().unwrap();
        silent = Some(call(&name));
        // A hello starts with 1 and its version in every release.
        let refusal = answer_to(&name, b"\x019.8.7\0");
        assert!(refusal.contains("9.8.7") && refusal.contains(VERSION), "{refusal}");
        // All are refused, and the one that has a hello's length gets as far as the cookie.
        let zeros = |len| [b"\x01", VERSION.as_bytes(), &vec![0; len]].concat();
        let refusals = (0..100).map(|len| answer_to(&name, &zeros(len)));
        assert_eq!(refusals.filter(|why| why.contains("lacks the job's cookie")).count(), 1);
    });
    Path::SingleCopy.assert_taken(&outcome);
}
