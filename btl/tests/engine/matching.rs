//! Matched sends and receives, through real transports.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use bytelane::raw::{
    Completion, Envelope, Event, MatchedSend, Memory, Mode, Pattern, Request, Started,
};
use bytelane::{Error, Peer};
use bytelane_tests::limited;

use crate::node::{Changes, NETWORK, Node, wait_for};

const LONG: usize = 300 << 10;
const PATHS: [Changes; 3] = [&[], &[("single_copy", "off")], NETWORK];
const ANY: Pattern = Pattern { context: 0, source: None, tag: None };

/// One end of a pair. Its buffers are never freed.
struct End {
    node: Node,
    other: Peer,
    ended: HashMap<u64, Completion>,
    next_context: u64,
}

#[derive(Clone, Copy)]
struct Operation {
    context: u64,
    request: Option<Request>,
    memory: Memory,
}

fn tagged(tag: i32) -> Envelope {
    Envelope { context: 0, source: 7, tag }
}

fn bytes(seed: i32, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

impl End {
    fn start(
        &mut self,
        bytes: Vec<u8>,
        post: impl FnOnce(&mut Self, Memory, u64) -> Started,
    ) -> Operation {
        let (memory, context) = (Memory::on_host(&raw mut *bytes.leak()), self.next_context);
        self.next_context += 1;
        let request = match post(self, memory, context) {
            Started::Done(completion) => {
                self.ended.insert(completion.context, completion).and(None)
            }
            Started::Pending(request) => Some(request),
        };
        Operation { context, request, memory }
    }

    fn send(&mut self, tag: i32, len: usize, mode: Mode) -> Operation {
        self.start(bytes(tag, len), |end, from, context| {
            let mut send = MatchedSend::new(tagged(tag), from);
            (send.mode, send.fingerprint) = (mode, tag as u32 % 2);
            // SAFETY: the bytes are never freed, and the address space is exposed.
            unsafe { end.node.device.post_matched(end.other, send, context) }.unwrap()
        })
    }

    fn receive(&mut self, pattern: impl Into<Pattern>, capacity: usize) -> Operation {
        self.start(vec![0; capacity], |end, to, context| {
            // SAFETY: the buffer is never freed, and is read only after its completion.
            unsafe { end.node.device.post_receive(pattern.into(), Some(end.other), to, context) }
        })
    }

    fn poll(&mut self) {
        while let Some(event) = self.node.device.poll() {
            match event {
                Event::Completion(completion) => {
                    _ = self.ended.insert(completion.context, completion)
                }
                Event::PeerGone(..) => {}
                event => panic!("{event:?}"),
            }
        }
    }

    fn has_ended(&mut self, operation: Operation) -> bool {
        self.poll();
        self.ended.contains_key(&operation.context)
    }

    /// The other end makes no call meanwhile.
    #[track_caller]
    fn wait(&mut self, operation: Operation) -> Completion {
        wait_for("a completion", || self.has_ended(operation).then_some(()));
        self.ended.remove(&operation.context).unwrap()
    }

    #[track_caller]
    fn expect(&mut self, receive: Operation, tag: i32, len: usize) {
        let Completion { result, status, .. } = self.wait(receive);
        let (status, capacity) = (status.unwrap(), receive.memory.bytes.len());
        assert_eq!((status.peer, status.envelope, status.len), (self.other, tagged(tag), len));
        assert_eq!(status.fingerprint, tag as u32 % 2);
        match result {
            Ok(_) => assert!(len <= capacity),
            Err(error) => {
                assert!(len > capacity && matches!(error, Error::Truncated { .. }), "{error}")
            }
        }
        let filled = len.min(capacity);
        // SAFETY: the receive is complete.
        assert!(unsafe { &*receive.memory.bytes }[..filled] == bytes(tag, len)[..filled]);
    }
}

fn on_each_path(changes: Changes, test: fn(End, End)) {
    for path in PATHS {
        limited(move || {
            let nodes = [(); 2].map(|()| Node::start(&[path, changes].concat()));
            let mut addresses = nodes.each_ref().map(Node::address).into_iter().rev();
            let [sender, receiver] = nodes.map(|mut node| {
                // SAFETY: only the other end's matcher names any memory.
                unsafe { node.engine.expose_address_space() };
                node.device.take_over_limit();
                let other = node.connect(&addresses.next().unwrap());
                End { node, other, ended: HashMap::new(), next_context: 0 }
            });
            test(sender, receiver);
        });
    }
}

#[test]
fn every_size_and_mode_arrives_whether_it_is_expected_or_not() {
    on_each_path(&[], |mut sender, mut receiver| {
        let thresholds = [32 << 10, 64 << 10, 128 << 10].map(|len| [len - 1, len, len + 1]);
        let lens = [0, 1, 44, 45].into_iter().chain(thresholds.concat()).chain([LONG]);
        for (tag, len) in (0..).zip(lens) {
            for (mode, is_expected) in [Mode::Standard, Mode::Synchronous]
                .into_iter()
                .flat_map(|it| [(it, true), (it, false)])
            {
                let early = is_expected.then(|| receiver.receive(tagged(tag), len));
                let send = sender.send(tag, len, mode);
                let receive = early.unwrap_or_else(|| {
                    let status = wait_for("a message", || receiver.node.device.probe(ANY));
                    assert_eq!((status.envelope, status.len), (tagged(tag), len));
                    receiver.receive(ANY, len + 1)
                });
                receiver.expect(receive, tag, len);
                sender.wait(send).result.unwrap();
            }
        }
    });
}

#[test]
fn a_truncated_receive_writes_only_its_buffer_and_frees_its_sender() {
    on_each_path(&[], |mut sender, mut receiver| {
        for (len, capacity) in [(100, 0), (100, 99), (LONG, 0), (LONG, 100), (LONG, LONG - 1)] {
            let send = sender.send(1, len, Mode::Standard);
            let mut receive = receiver.start(vec![0xa5; len], |end, mut to, context| {
                to.bytes = std::ptr::slice_from_raw_parts_mut(to.bytes.cast(), capacity);
                // SAFETY: as in `End::receive`.
                unsafe { end.node.device.post_receive(ANY, None, to, context) }
            });
            let whole = receive.memory.bytes;
            receive.memory.bytes = std::ptr::slice_from_raw_parts_mut(whole.cast(), capacity);
            receiver.expect(receive, 1, len);
            // SAFETY: the receive is complete.
            assert!(unsafe { &*whole }[capacity..].iter().all(|&byte| byte == 0xa5));
            sender.wait(send).result.unwrap();
        }
    });
}

/// An MPI program may free its request, and then learn from a reply that it can free the memory.
#[test]
fn a_senders_memory_is_left_alone_once_its_message_has_been_received() {
    const LEN: usize = 1 << 20;
    on_each_path(&[], |mut sender, mut receiver| {
        let greeting = (sender.send(0, 8, Mode::Synchronous), receiver.receive(ANY, 8));
        receiver.expect(greeting.1, 0, 8);
        sender.wait(greeting.0).result.unwrap();
        let (receive, send) = (receiver.receive(ANY, LEN), sender.send(1, LEN, Mode::Standard));
        // The sender takes the request for pieces, and then computes.
        receiver.node.device.progress();
        sender.node.device.progress();
        receiver.wait(receive).result.unwrap();
        let page = rustix::param::page_size();
        let pages = send.memory.bytes.addr().next_multiple_of(page);
        // SAFETY: they lie within the bytes, which this test does not use again.
        assert_eq!(unsafe { libc::mprotect(pages as _, LEN - page, libc::PROT_NONE) }, 0);
        sender.node.device.progress();
        sender.wait(send).result.unwrap();
    });
}

#[test]
fn discarding_a_contexts_messages_ends_their_sends() {
    on_each_path(&[], |mut sender, mut receiver| {
        let sends = [(1, 8), (2, LONG)].map(|(tag, len)| sender.send(tag, len, Mode::Synchronous));
        wait_for("the last", || receiver.node.device.probe(tagged(2).into()));
        receiver.node.device.discard_unexpected(Some(1));
        assert_eq!(receiver.node.device.probe(ANY).unwrap().envelope, tagged(1));
        receiver.node.device.discard_unexpected(Some(0));
        assert!(receiver.node.device.probe(ANY).is_none());
        sends.into_iter().for_each(|send| _ = sender.wait(send).result.unwrap());

        let negative = sender.send(-2, 8, Mode::Synchronous);
        wait_for("a negative tag", || receiver.node.device.probe(tagged(-2).into()));
        receiver.node.device.discard_unexpected(Some(0));
        sender.wait(negative).result.unwrap();
    });
}

#[test]
fn a_synchronous_send_waits_for_its_match_even_if_it_is_empty() {
    on_each_path(&[], |mut sender, mut receiver| {
        let send = sender.send(1, 0, Mode::Synchronous);
        let claimed = wait_for("a message", || receiver.node.device.claim(ANY));
        assert!(receiver.node.device.probe(ANY).is_none());
        thread::sleep(Duration::from_millis(20));
        assert!(!sender.has_ended(send));
        // SAFETY: there is no memory.
        let receive = receiver.start(Vec::new(), |end, to, context| unsafe {
            end.node.device.receive_claimed(claimed, to, context)
        });
        receiver.expect(receive, 1, 0);
        sender.wait(send).result.unwrap();
    });
}

#[test]
fn what_has_not_matched_can_be_cancelled() {
    on_each_path(&[], |mut sender, mut receiver| {
        let receive = receiver.receive(ANY, 8);
        receiver.node.device.cancel(receive.request.unwrap());
        assert!(matches!(receiver.wait(receive).result, Err(Error::Cancelled)));
        for (len, mode) in [(LONG, Mode::Standard), (8, Mode::Synchronous)] {
            let send = sender.send(1, len, mode);
            sender.node.device.cancel(send.request.unwrap());
            assert!(matches!(sender.wait(send).result, Err(Error::Cancelled)));
        }
        let (send, receive) = (sender.send(2, LONG, Mode::Standard), receiver.receive(ANY, LONG));
        receiver.expect(receive, 2, LONG);
        sender.node.device.cancel(send.request.unwrap());
        sender.wait(send).result.unwrap();
    });
}

/// More short messages than a queue holds go first.
#[test]
fn posted_sends_and_receives_finish_while_both_ends_compute() {
    on_each_path(&[], |mut sender, mut receiver| {
        let len = |tag| if tag < 100 { 8 << 10 } else { LONG };
        let receives = Vec::from_iter((0..103).map(|tag| receiver.receive(tagged(tag), len(tag))));
        (0..103).for_each(|tag| _ = sender.send(tag, len(tag), Mode::Standard));
        // Reading the counters moves nothing.
        let is_idle = |end: &End| end.node.engine.counters()[0].descriptors_in_use == 0;
        wait_for("the service threads", || {
            thread::sleep(Duration::from_millis(5));
            is_idle(&sender).then_some(())
        });
        (0..).zip(receives).for_each(|(tag, receive)| receiver.expect(receive, tag, len(tag)));
    });
}

#[test]
fn past_the_limit_senders_keep_their_payloads_and_the_last_message_can_still_be_had() {
    const COUNT: i32 = 1000;
    const LEN: usize = 8 << 10;
    on_each_path(&[("set_aside", "1M")], |mut sender, mut receiver| {
        let sends = Vec::from_iter((0..COUNT).map(|tag| sender.send(tag, LEN, Mode::Standard)));
        let last = receiver.receive(tagged(COUNT - 1), LEN);
        receiver.expect(last, COUNT - 1, LEN);
        sender.poll();
        assert!(sender.ended.len() * LEN < 5 << 19, "{} were taken", sender.ended.len());
        assert!(receiver.node.device.is_holding_up_senders());

        // As a blocked MPI rank does.
        assert_eq!(receiver.node.device.set_aside_at_most(usize::MAX), 1 << 20);
        for send in sends {
            wait_for("a send", || {
                receiver.poll();
                sender.has_ended(send).then_some(())
            });
        }
        for tag in 0..COUNT - 1 {
            let receive = receiver.receive(ANY, LEN);
            receiver.expect(receive, tag, LEN);
        }
    });
}

#[test]
fn a_lost_peer_fails_the_receives_that_name_it_after_its_last_message() {
    on_each_path(&[], |mut sender, mut receiver| {
        let receives = [1, 2].map(|tag| receiver.receive(tagged(tag), 8));
        let sends = [1, 3].map(|tag| sender.send(tag, 8, Mode::Standard));
        sends.into_iter().for_each(|send| _ = sender.wait(send).result.unwrap());
        drop(sender);
        receiver.expect(receives[0], 1, 8);
        assert!(matches!(receiver.wait(receives[1]).result, Err(Error::PeerLeft { .. })));
        let late = [3, 4].map(|tag| receiver.receive(tagged(tag), 8));
        receiver.expect(late[0], 3, 8);
        assert!(matches!(receiver.wait(late[1]).result, Err(Error::PeerLeft { .. })));
    });
}

#[test]
fn a_long_send_of_memory_that_is_not_offered_is_refused() {
    limited(|| {
        let mut node = Node::start(&[]);
        let own = node.connect(&node.address());
        let send = MatchedSend::new(tagged(0), Memory::on_host(vec![0; LONG].leak()));
        // SAFETY: the bytes are never freed.
        let refused = unsafe { node.device.post_matched(own, send, 0) }.unwrap_err();
        assert!(refused.to_string().contains("expose the address space"), "{refused}");
    });
}
