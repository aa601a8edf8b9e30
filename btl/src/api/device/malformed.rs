//! A rank sends malformed headers, finish messages, credit and signals.

use std::time::Duration;

use zerocopy::IntoBytes;

use super::collective::{self, CLAIM, Call, FAILURE};
use super::{Device, Tag};
use crate::messaging::Channel;
use crate::transport::Label;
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
    label: Label,
    bytes: &[u8],
) -> Option<Error> {
    let peer = sender.state.peer(0.into()).unwrap();
    sender.state.raw.state().messenger.post_control(peer, label, bytes).unwrap();
    sender.send(0, Tag::new(0), b"next").unwrap();
    let error = match victim.recv() {
        Ok(message) if message.bytes() == b"next" => return None,
        first => first.err(),
    };
    assert_eq!(victim.recv().unwrap().bytes(), b"next");
    // Takes the finish message, if there is one.
    _ = sender.try_recv();
    error
}

/// The flags of a request to send whose payload may be fetched ahead.
const BUFFERED: u16 = 14;

fn request_to_send(key: u64, len: u64) -> Vec<u8> {
    [&[0; 12], [0, key, 4096, len].map(u64::to_le).as_bytes()].concat()
}

#[test]
fn a_malformed_message_fails_one_receive() {
    let valid = request_to_send(4096, 100_000);
    on_each_transport(|victim, sender| {
        for (label, bytes) in [
            (Channel::LongPlain.label(BUFFERED), valid[..43].to_vec()),
            (Channel::LongPlain.label(BUFFERED), [&valid[..], &[0]].concat()),
            (Channel::LongPlain.label(BUFFERED), request_to_send(4096, u64::MAX)),
            (Channel::LongPlain.label(BUFFERED), request_to_send(4096, 1 << 60)),
            (Channel::LongPlain.label(0), valid.clone()),
            (Channel::Matched.label(0), vec![0; 11]),
            (Channel::Matched.label(4), valid.clone()),
            (Channel::Matched.label(8), valid.clone()),
            (Channel::Matched.label(16), valid.clone()),
            (Channel::Note.label(BUFFERED), valid.clone()),
            (Channel::Finish.label(0), vec![0; 8]),
            (Channel::Finish.label(2), vec![0xff; 8]),
            (Channel::Finish.label(3), vec![0; 8]),
            (Channel::Credit.label(0), vec![0; 7]),
            (Channel::Credit.label(0), vec![0xff; 8]),
            (Channel::Deadlock.label(0), vec![0; 5]),
            (Channel::Deadlock.label(3), vec![0; 38]),
            (Label { channel: 200, tag: 0 }, vec![]),
        ] {
            let error = error_after((victim, sender), label, &bytes);
            assert!(matches!(error, Some(Error::Malformed(_))), "{label:?} {bytes:?}: {error:?}");
        }
    });
}

#[test]
fn a_request_to_send_memory_that_its_sender_lacks_fails_one_receive() {
    on_each_transport(|victim, sender| {
        let (label, bytes) =
            (Channel::LongPlain.label(BUFFERED), request_to_send(1 << 40, 100_000));
        let error = error_after((victim, sender), label, &bytes);
        assert!(matches!(error, Some(Error::NoSuchRegion { .. })), "{error:?}");
    });
}

#[test]
fn a_malformed_signal_fails_its_collective() {
    let window = (Call::Window as i32, &[][..]);
    let cases: [&[(i32, &[u8])]; 5] = [
        &[(3, &[])],
        &[(FAILURE, &[0; 5])],
        &[window],
        &[(CLAIM, &[0xff; 27]), window],
        &[(CLAIM, &[0xff; 28]), window],
    ];
    for notes in cases {
        on_each_transport(|victim, sender| {
            let peer = sender.state.peer(0.into()).unwrap();
            for &(tag, bytes) in notes {
                collective::send(&mut sender.state, peer, tag, bytes).unwrap();
            }
            let error = victim.window(8).unwrap_err();
            assert!(matches!(error, Error::Malformed(_)), "{notes:?}: {error}");
        });
    }
}

#[test]
fn fuzzed_control_messages_fail_one_receive_at_most() {
    on_each_transport(|victim, sender| {
        // A channel and a tag, and then the message.
        let samples =
            [(2, 0, 20), (2, 3, 30), (2, 6, 44), (3, 0, 40), (4, 1, 8), (5, 0, 8), (6, 2, 38)];
        let samples =
            samples.map(|(channel, tag, len)| [vec![channel, tag], vec![0; len]].concat());
        bytelane_tests::fuzz(1000, &samples, |bytes| {
            let [channel @ 2..=6, tag, bytes @ ..] = bytes else { return };
            let label = Label { channel: *channel, tag: (*tag).into() };
            let error = error_after((victim, sender), label, &bytes[..bytes.len().min(64)]);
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
