//! A group of ranks on a simulated network, which a seeded schedule drives. Each match must be the
//! [`Oracle`]'s, and each byte the sender's.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::oracle::Oracle;
use super::{memory, number_of, receive, start};
use crate::base::envelope::{Envelope, Status};
use crate::matching::{
    Action, Conditions, Finish, Header, Matcher, MessageId, Mode, Pattern, Protocol, ReceiveId,
};
use crate::memory::{Key, Memory, Remote};
use crate::messaging::Channel;
use crate::transport::Label;
use crate::{Error, Peer, Result};

const EAGER_LIMIT: usize = 16;
const LONGEST: usize = 3 * EAGER_LIMIT;

/// Marks memory as a payload in the store, and not a receive's buffer.
const STORE: Key = Key(1);

struct Send {
    ranks: (usize, usize),
    status: Status,
    bytes: Vec<u8>,
    protocol: Protocol,
    has_matched: bool,
    is_fetched_ahead: bool,
    must_be_cancelled: bool,
    has_ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Expected {
    Nothing,
    Message(usize),
    Cancellation,
}

struct Receive {
    rank: usize,
    capacity: usize,
    posted: Option<ReceiveId>,
    expected: Expected,
    bytes: Vec<u8>,
    has_ended: bool,
}

struct Rank {
    /// A payload is its number in the group's store.
    matcher: Matcher<usize>,
    oracle: Oracle,
    claimed: Vec<(MessageId, usize)>,
    gets: Vec<(MessageId, Remote, Memory)>,
}

type Stream = VecDeque<(Label, Vec<u8>)>;

#[derive(Default)]
struct Group {
    ranks: Vec<Rank>,
    /// By sender and receiver.
    streams: BTreeMap<(usize, usize), Stream>,
    sends: Vec<Send>,
    receives: Vec<Receive>,
    store: Vec<Option<Vec<u8>>>,
}

/// The programs' calls.
impl Group {
    fn send(&mut self, ranks @ (from, _): (usize, usize), rng: &mut Rng) {
        let number = self.sends.len();
        let envelope =
            Envelope { context: rng.u32(0..2), source: from as u32, tag: rng.i32(-1..3) };
        let bytes = Vec::from_iter((0..rng.usize(0..LONGEST)).map(|_| rng.u8(..)));
        let mode = if rng.u8(0..4) == 0 { Mode::Synchronous } else { Mode::Standard };
        let has_credit = rng.u8(0..4) > 0;
        let conditions = Conditions {
            eager_limit: EAGER_LIMIT,
            max_message: 256,
            has_credit,
            takes_pieces: false,
            is_on_gpu: false,
        };
        let protocol = Protocol::choose(bytes.len(), mode, conditions);
        let is_eager = matches!(protocol, Protocol::Eager | Protocol::AcknowledgedEager);
        assert!(has_credit || !is_eager || bytes.is_empty(), "a payload went without credit");
        assert!(
            mode == Mode::Standard
                || matches!(protocol, Protocol::AcknowledgedEager | Protocol::Rendezvous)
        );
        // The fingerprint names the send, so that the oracle can.
        let (fingerprint, len) = (number as u32, bytes.len());
        let start = Remote { key: Key::ADDRESS_SPACE, address: number as u64 };
        let header = Header::eager(envelope, fingerprint, len).by(protocol, number as u64, start);
        let message = [header.encode().bytes(), if is_eager { &bytes } else { &[] }].concat();
        self.transmit(ranks, (header.label(Channel::Matched), message));
        self.sends.push(Send {
            ranks,
            status: Status { peer: Peer(from as u32), envelope, fingerprint, len },
            bytes,
            protocol,
            has_matched: false,
            is_fetched_ahead: false,
            must_be_cancelled: false,
            has_ended: protocol == Protocol::Eager,
        });
    }

    fn new_receive(&mut self, rank: usize, rng: &mut Rng) -> (usize, crate::matching::Receive) {
        let capacity = if rng.bool() { LONGEST } else { rng.usize(0..LONGEST) };
        let (number, expected) = (self.receives.len(), Expected::Nothing);
        self.receives.push(Receive {
            rank,
            capacity,
            posted: None,
            expected,
            bytes: Vec::new(),
            has_ended: false,
        });
        (number, receive(number, capacity))
    }

    fn post(&mut self, rank: usize, pattern: Pattern, rng: &mut Rng) {
        let (number, receive) = self.new_receive(rank, rng);
        self.ranks[rank].oracle.post(number, pattern).inspect(|&send| self.pair(number, send));
        self.receives[number].posted = start(&mut self.ranks[rank].matcher, pattern, receive);
    }

    fn probe(&mut self, rank: usize, pattern: Pattern, claims: bool) {
        let Rank { matcher, oracle, claimed, .. } = &mut self.ranks[rank];
        let found = if claims { matcher.claim(pattern) } else { matcher.probe(pattern) };
        let expected = oracle.probe(pattern);
        assert_eq!(
            found.and_then(|it| matcher.status(it)),
            expected.map(|it| self.sends[it].status)
        );
        if let Some((message, send)) = found.zip(expected).filter(|_| claims) {
            oracle.remove_message(send);
            claimed.push((message, send));
        }
    }

    fn receive_claimed(&mut self, rank: usize, rng: &mut Rng) -> Option<()> {
        let (message, send) = take_any(&mut self.ranks[rank].claimed, rng)?;
        let (number, receive) = self.new_receive(rank, rng);
        self.pair(number, send);
        self.ranks[rank].matcher.receive(message, receive);
        Some(())
    }

    fn cancel_receive(&mut self, number: usize) {
        let rank = self.receives[number].rank;
        if self.ranks[rank].oracle.remove_receive(number) {
            self.receives[number].expected = Expected::Cancellation;
        }
        self.receives[number].posted.inspect(|&id| self.ranks[rank].matcher.cancel(id));
    }

    fn pair(&mut self, receive: usize, send: usize) {
        self.receives[receive].expected = Expected::Message(send);
        self.sends[send].has_matched = true;
    }
}

/// The engines, and the network.
impl Group {
    fn transmit(&mut self, ranks: (usize, usize), (label, bytes): (Label, impl Into<Vec<u8>>)) {
        self.streams.entry(ranks).or_default().push_back((label, bytes.into()));
    }

    fn take_arrival(&mut self, (from, to): (usize, usize)) -> Option<()> {
        let (label, bytes) = self.streams.get_mut(&(from, to))?.pop_front()?;
        let peer = Peer(from as u32);
        if Channel::of(label) == Some(Channel::Finish) {
            self.take_finish((peer, to), Finish::decode(label.tag, &bytes).unwrap());
            return Some(());
        }
        let (header, payload) = Header::decode(label.tag, &bytes).unwrap();
        let send = header.fingerprint as usize;
        self.ranks[to].oracle.arrive(send, header.envelope).inspect(|&it| self.pair(it, send));
        self.ranks[to].matcher.arrive((peer, Channel::Matched), header, || {
            self.store.push(Some(payload.to_vec()));
            self.store.len() - 1
        });
        self.act(to, payload);
        Some(())
    }

    fn take_finish(&mut self, (peer, rank): (Peer, usize), finish: Finish) {
        let (Finish::Done(number) | Finish::Cancel(number) | Finish::Cancelled(number)) = finish;
        let send = &mut self.sends[number as usize];
        if let Finish::Cancel(_) = finish {
            let Rank { matcher, oracle, .. } = &mut self.ranks[rank];
            send.must_be_cancelled |=
                !send.is_fetched_ahead && oracle.remove_message(number as usize);
            return matcher.withdraw(peer, number);
        }
        assert!(!std::mem::replace(&mut send.has_ended, true), "a send ended twice");
        assert_eq!(finish == Finish::Cancelled(number), send.must_be_cancelled);
        assert!(send.has_matched || send.must_be_cancelled || send.is_fetched_ahead);
    }

    fn fetch_ahead(&mut self, rank: usize) -> Option<()> {
        let matcher = &mut self.ranks[rank].matcher;
        let next = matcher.next_fetchable()?;
        let send = &mut self.sends[matcher.status(next.message)?.fingerprint as usize];
        assert!(!matcher.is_full() && send.protocol == Protocol::BufferedRendezvous);
        send.is_fetched_ahead = true;
        matcher.fetch_ahead(
            next.message,
            self.store.len(),
            memory(STORE, self.store.len(), next.len),
        );
        self.store.push(Some(Vec::new()));
        Some(())
    }

    /// Gets end in any order.
    fn end_a_get(&mut self, rank: usize, rng: &mut Rng) -> Option<()> {
        let (message, from, to) = take_any(&mut self.ranks[rank].gets, rng)?;
        let send = &self.sends[from.address as usize];
        assert!(!send.has_ended, "a get read memory that its sender had got back");
        let bytes = send.bytes[..to.bytes.len()].to_vec();
        match to.key {
            STORE => self.store[to.bytes.addr()] = Some(bytes),
            _ => self.receives[to.bytes.addr()].bytes = bytes,
        }
        self.ranks[rank].matcher.fetched(message, Ok(()));
        Some(())
    }

    fn act(&mut self, rank: usize, arrived: &[u8]) {
        while let Some(action) = self.ranks[rank].matcher.next_action() {
            match action {
                Action::Deliver(crate::matching::Delivery {
                    payload,
                    to,
                    recipient,
                    status,
                    result,
                }) => {
                    let from =
                        payload.map_or(arrived.to_vec(), |it| self.store[it].take().unwrap());
                    self.receives[to.bytes.addr()].bytes = from[..to.bytes.len()].to_vec();
                    self.end_receive(number_of(recipient), Some(status), result);
                }
                Action::Fetch { message, from, to, .. } => {
                    self.ranks[rank].gets.push((message, from.unwrap(), to))
                }
                Action::Complete { recipient, status, result } => {
                    self.end_receive(number_of(recipient), status, result)
                }
                Action::Finish(peer, finish) => {
                    self.transmit((rank, peer.index()), finish.encode())
                }
                Action::Discard(payload) => _ = self.store[payload].take().unwrap(),
            }
        }
    }

    fn end_receive(&mut self, number: usize, status: Option<Status>, result: Result<()>) {
        let receive = &mut self.receives[number];
        assert!(!std::mem::replace(&mut receive.has_ended, true), "a receive ended twice");
        let Expected::Message(send) = receive.expected else {
            assert_eq!((receive.expected, status), (Expected::Cancellation, None));
            return assert!(matches!(result, Err(Error::Cancelled)));
        };
        let (send, capacity) = (&self.sends[send], receive.capacity);
        assert_eq!(status, Some(send.status));
        assert_eq!(receive.bytes, send.bytes[..send.bytes.len().min(capacity)]);
        match result {
            Ok(()) => assert!(send.bytes.len() <= capacity),
            Err(Error::Truncated { len, limit }) => {
                assert!(len == send.bytes.len() && limit == capacity && len > limit)
            }
            Err(error) => panic!("{error}"),
        }
    }
}

/// The schedule.
impl Group {
    /// `sending` is how often, in ten, a program sends rather than receives.
    fn step(&mut self, sending: u8, rng: &mut Rng) {
        let size = self.ranks.len();
        let (rank, other) = (rng.usize(..size), rng.usize(..size));
        let pattern = Pattern {
            context: rng.u32(0..2),
            source: rng.bool().then_some(other as u32),
            tag: rng.bool().then(|| rng.i32(-1..3)),
        };
        let recent = |count: usize, rng: &mut Rng| count.checked_sub(rng.usize(1..8));
        match rng.u8(0..20) {
            0..7 if rng.u8(0..10) < sending => self.send((rank, other), rng),
            0..7 => self.post(rank, pattern, rng),
            7..14 => _ = self.take_arrival((other, rank)),
            14 | 15 => _ = self.end_a_get(rank, rng),
            16 => _ = self.fetch_ahead(rank),
            17 => self.probe(rank, pattern, rng.bool()),
            18 => _ = self.receive_claimed(rank, rng),
            _ if rng.bool() => {
                _ = recent(self.receives.len(), rng).inspect(|&it| self.cancel_receive(it))
            }
            _ => {
                if let Some(send) =
                    recent(self.sends.len(), rng).filter(|&it| !self.sends[it].has_ended)
                {
                    self.transmit(self.sends[send].ranks, Finish::Cancel(send as u64).encode());
                }
            }
        }
        (0..size).for_each(|rank| self.act(rank, &[]));
    }

    /// Receives all that was sent, and cancels the receives that are left.
    fn finish(&mut self, rng: &mut Rng) {
        let size = self.ranks.len();
        loop {
            let mut is_busy = false;
            for rank in 0..size {
                is_busy |=
                    self.receive_claimed(rank, rng).is_some() | self.end_a_get(rank, rng).is_some();
                if let Some(&(_, envelope)) = self.ranks[rank].oracle.unexpected.last() {
                    self.post(rank, envelope.into(), rng);
                    is_busy = true;
                }
                for other in 0..size {
                    self.act(rank, &[]);
                    is_busy |= self.take_arrival((other, rank)).is_some();
                }
            }
            if !is_busy {
                break;
            }
        }
        (0..self.receives.len()).for_each(|number| self.cancel_receive(number));
        (0..size).for_each(|rank| self.act(rank, &[]));
    }
}

fn take_any<T>(items: &mut Vec<T>, rng: &mut Rng) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(rng.usize(..items.len())))
}

#[test]
fn every_schedule_gives_the_matches_of_a_plain_list() {
    bytelane_tests::for_each_seed(300, |rng| {
        let limit = [0, 500, usize::MAX][rng.usize(..3)];
        let rank = |_| Rank {
            matcher: Matcher::new(limit),
            oracle: Oracle::default(),
            claimed: Vec::new(),
            gets: Vec::new(),
        };
        let mut group =
            Group { ranks: (0..rng.usize(1..=4)).map(rank).collect(), ..Group::default() };
        // In phases, so that each queue gets long.
        for _ in 0..4 {
            let sending = rng.u8(1..10);
            (0..300).for_each(|_| group.step(sending, rng));
        }
        group.finish(rng);
        assert!(
            group
                .sends
                .iter()
                .all(|send| send.has_ended && send.has_matched != send.must_be_cancelled)
        );
        assert!(group.receives.iter().all(|receive| receive.has_ended));
        assert!(group.store.iter().all(Option::is_none), "a payload has leaked");
        assert!(group.ranks.iter().all(|rank| rank.matcher.unexpected.weight() == 0));
    });
}
