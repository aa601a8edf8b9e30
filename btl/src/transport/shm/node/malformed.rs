//! Malformed calls, files and datagrams.

use rustix::fs::{MemfdFlags, memfd_create};
use zerocopy::{FromBytes, FromZeros};

use super::files::Files;
use super::packet::{self, Packet, Received};
use super::socket::Sender;
use super::{Contact, Neighbour, SocketName};
use crate::sys::mapping;
use crate::transport::shm::NAME;
use crate::victim::{SHARED_MEMORY, Victim, wait_for};

fn name_of(victim: &Victim) -> SocketName {
    SocketName::read_from_bytes(victim.address().transport(NAME).unwrap()).unwrap()
}

#[test]
fn a_malformed_call_is_refused_with_the_reason() {
    let victim = Victim::start(SHARED_MEMORY);
    for bytes in [&[9][..], &[1; 2000], &[2, 0]] {
        let socket = name_of(&victim).dial().unwrap();
        rustix::io::write(&socket, bytes).unwrap();
        let answer = wait_for(|| match packet::receive(&socket) {
            Received::Nothing => None,
            received => Some(received),
        });
        let Received::Packet(Packet::Refusal(reason)) = answer else { panic!("it was let in") };
        assert!(reason.contains("not bytelane's"));
    }
    victim.assert_unharmed();
}

#[test]
fn fuzzed_datagrams_do_no_harm() {
    let (victim, sender) = (Victim::start(SHARED_MEMORY), Sender::new().unwrap());
    bytelane_tests::fuzz(3000, &[[0, 0, 0], [1, 0, 0], [2, 0, 0]], |bytes| {
        assert!([None, Some(0)].into_iter().all(|to| sender.send(name_of(&victim), to, bytes)));
    });
    victim.assert_unharmed();
}

#[test]
fn a_file_that_is_short_or_could_shrink_is_not_mapped() {
    let short = mapping::create_file("short").unwrap();
    let unsealed = memfd_create("unsealed", MemfdFlags::CLOEXEC).unwrap();
    for (queues, reason) in [(short, "place in shared memory"), (unsealed, "could shrink")] {
        let neighbour = Neighbour::new(Contact::new_zeroed(), true);
        let error = neighbour.take_files(Files { queues, arena: None, heap: None }, 0).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}
