//! A rank sends malformed offers, receipts and signals.

use std::time::Duration;

use zerocopy::IntoBytes;

use super::Device;
use super::wire::{COLLECTIVE, OFFER, RECEIPT, Tag};
use crate::victim::{NETWORK, SHARED_MEMORY};
use crate::{Error, Job};

/// Runs `test` on each transport, with the devices of ranks 0 and 1.
fn on_each_transport(test: impl Fn(&mut Device, &mut Device)) {
    for changes in [SHARED_MEMORY, NETWORK] {
        let builder = changes.iter().fold(Job::builder(), |it, (name, text)| it.set(name, text));
        let jobs = builder.in_process(2).unwrap();
        let (mut victim, mut sender) = (jobs[0].device(0).unwrap(), jobs[1].device(0).unwrap());
        victim.set_timeout(Some(Duration::from_secs(20)));
        test(&mut victim, &mut sender);
    }
}

/// The error, if any, that the victim meets before the well-formed message that follows `bytes`.
fn error_after(
    (victim, sender): (&mut Device, &mut Device),
    (channel, tag, bytes): (u8, u16, &[u8]),
) -> Option<Error> {
    let peer = sender.state.peer(0.into()).unwrap();
    sender.state.send_when_there_is_room(peer, Tag::new(tag).on(channel), bytes).unwrap();
    sender.send(0, Tag::new(0), b"next").unwrap();
    let error = match victim.recv() {
        Ok(message) if message.bytes() == b"next" => return None,
        first => first.err(),
    };
    assert_eq!(victim.recv().unwrap().bytes(), b"next");
    // Takes the receipt, if there is one.
    _ = sender.try_recv();
    error
}

fn offer(key: u64, len: u64) -> Vec<u8> {
    [0, key, 4096, len].map(u64::to_le).as_bytes().to_vec()
}

#[test]
fn a_malformed_message_fails_one_receive() {
    on_each_transport(|victim, sender| {
        for (channel, tag, bytes) in [
            (OFFER, 0, vec![0; 31]),
            (OFFER, 0, offer(4096, u64::MAX)),
            (OFFER, 0, offer(4096, 1 << 60)),
            (RECEIPT, 0, vec![0; 8]),
            (RECEIPT, 0, vec![0xff; 8]),
            (COLLECTIVE, 2, vec![32, 0]),
            (COLLECTIVE, 2, vec![0, 3]),
            (COLLECTIVE, 4, vec![0xff; 28]),
            (COLLECTIVE, 8, vec![]),
            (COLLECTIVE + 1, 0, vec![]),
        ] {
            let error = error_after((victim, sender), (channel, tag, &bytes));
            assert!(matches!(error, Some(Error::Malformed(_))), "{channel} {bytes:?}: {error:?}");
        }
    });
}

#[test]
fn an_offer_of_memory_that_its_sender_lacks_fails_one_receive() {
    on_each_transport(|victim, sender| {
        let error = error_after((victim, sender), (OFFER, 0, &offer(1 << 40, 100_000)));
        assert!(matches!(error, Some(Error::NoSuchRegion { .. })), "{error:?}");
    });
}

#[test]
fn fuzzed_signals_fail_one_receive_at_most() {
    on_each_transport(|victim, sender| {
        let samples = [vec![0], vec![2, 0, 1], [&[4][..], &[0; 28]].concat(), vec![6; 13]];
        bytelane_tests::fuzz(1000, &samples, |bytes| {
            let Some((&tag, bytes)) = bytes.split_first() else { return };
            let error = error_after((victim, sender), (COLLECTIVE, tag.into(), bytes));
            assert!(matches!(error, None | Some(Error::Malformed(_))), "{error:?}");
        });
    });
}

#[test]
fn a_fuzzed_handle_is_refused() {
    let job = &Job::builder().in_process(1).unwrap()[0];
    let region = job.region(64).unwrap();
    bytelane_tests::fuzz(10_000, &[region.handle()], |handle| {
        assert_eq!(job.open(handle).ok(), (handle == region.handle()).then(|| region.span()));
    });
}
