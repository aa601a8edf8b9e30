//! Malformed handles and messages, which a port sends to itself.

use bytelane::modex::ProcessName;
use bytelane::raw::Engine;
use bytelane::{Address, Settings};
use bytelane_tests::fuzz;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::dispatcher::Dispatcher;
use super::memory::Buffer;
use super::wire::{Delivery, Handle, Head, Hello, Offer, ReceiverClosed, SenderClosed};
use crate::error::Error;

const LEN: usize = 64;

fn engine() -> Engine {
    Engine::builder(ProcessName { job: 1, rank: 0 }, Settings::default()).start().unwrap()
}

/// The tag comes last, so that the words stay aligned.
fn message<H: Head>(head: H, body: &[u8]) -> Vec<u8> {
    [head.as_bytes(), body, &[H::TAG as u8]].concat()
}

fn offer(parts: u8) -> Vec<u8> {
    message(Offer { parts, capacity: (LEN as u32).into(), ..Offer::new_zeroed() }, &[])
}

fn delivery(len: u32, body: &[u8]) -> Vec<u8> {
    message(Delivery { len: len.into(), ..Delivery::new_zeroed() }, body)
}

fn hello(listener: u64) -> Vec<u8> {
    message(Hello { connection: 0.into(), listener: listener.into() }, &[])
}

/// How a receive stands after `messages`. Two sends follow them, of which it may take one.
fn receive_after(engine: &Engine, messages: &[&[u8]]) -> Result<bool, Error> {
    let mut memory = [0; 3 * LEN];
    // SAFETY: the registration is dropped first, and the memory is left alone until then.
    let region = unsafe { engine.register(&mut memory[LEN..2 * LEN]) }.unwrap();
    let buffer = Buffer { start: region.start(), len: LEN, ..Buffer::EMPTY };
    let mut all = Dispatcher::new(engine, LEN).unwrap();
    let peer = all.device.connect(&Address::new(engine.record(), 0).unwrap()).unwrap();
    let listener = all.receivers.listen();
    let sender = all.senders.open(&mut all.device, peer, listener).unwrap().unwrap();
    all.poll();
    let receiver = all.receivers.accept(listener).unwrap();
    for (&tag, bytes) in messages.iter().filter_map(|message| message.split_last()) {
        all.device.send(peer, tag.into(), &[], bytes).unwrap();
    }
    let slot = all.receivers.post(&mut all.device, receiver, &[(buffer, 0)]).unwrap();
    all.poll();
    for _ in 0..2 {
        all.senders.post(&mut all.device, sender, (Buffer { len: 8, ..buffer }, 0));
    }
    all.poll();
    while !all.device.flush(None) {}
    all.poll();
    drop(region);
    assert!(memory[..LEN].iter().chain(&memory[2 * LEN..]).all(|&byte| byte == 0));
    all.receivers.collect(receiver, slot).map(|sizes| sizes.is_some())
}

#[test]
fn a_malformed_message_fails_the_connection() {
    let engine = engine();
    assert!(receive_after(&engine, &[]).unwrap());
    for message in [
        offer(0),
        offer(9),
        offer(1)[1..].to_vec(),
        delivery(65, &[1; 65]),
        delivery(8, &[1; 7]),
        hello(1),
        hello(7),
        vec![9],
    ] {
        let error = receive_after(&engine, &[&message]).expect_err("it was let through");
        assert!(error.to_string().contains("malformed"), "{message:?}: {error}");
    }
}

#[test]
fn fuzzed_messages_touch_nothing_beside_a_receive() {
    let samples = [
        offer(1),
        offer(2),
        delivery(LEN as u32, &[1; LEN]),
        hello(1),
        message(SenderClosed::new_zeroed(), &[]),
        message(ReceiverClosed::new_zeroed(), &[]),
    ];
    let (engine, three) = (engine(), offer(3));
    fuzz(3000, &samples, |bytes| _ = receive_after(&engine, &[&three, &three, bytes]));
}

#[test]
fn a_fuzzed_handle_is_refused_or_reads_back() {
    let handle = Handle::new(&Address::new(engine().record(), 0).unwrap(), 1);
    fuzz(10_000, &[handle.as_bytes().repeat(2)], |bytes| {
        let Ok((handle, _)) = Handle::read_from_prefix(bytes) else { return };
        match handle.address() {
            Ok(address) => assert_eq!(Handle::new(&address, 1).address().unwrap(), address),
            Err(error) => assert!(matches!(error, Error::Usage(_))),
        }
    });
}
