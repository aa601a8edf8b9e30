//! The two ends that a check runs between, both driven from the check's thread.

use std::collections::{HashMap, VecDeque};
use std::thread;
use std::time::{Duration, Instant};

use bytelane_modex::ProcessName;

use super::data::{LONGEST, assert_same};
use crate::raw::{Device, Engine, Event, Message, Posted};
use crate::transport::{Operation, loopback};
use crate::{Address, Error, Peer, Result};

/// How long one step of a check may take.
const PATIENCE: Duration = Duration::from_secs(20);

/// A service thread that keeps pace with a slow transport sets its messages aside, so a check that
/// waits for a refusal must first send this much.
const SET_ASIDE: usize = 1 << 20;

/// Repeats `attempt` until it yields something. `what` completes "waiting for ...".
#[track_caller]
pub(super) fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what} after {PATIENCE:?}");
        thread::yield_now();
    }
}

/// Nothing for [`Error::Full`]. Any other error fails the check.
#[track_caller]
pub(super) fn unless_full<T>(result: Result<T>) -> Option<T> {
    match result {
        Err(Error::Full) => None,
        result => Some(result.expect("a call failed")),
    }
}

#[track_caller]
pub(super) fn assert_message(message: &Message, tag: u16, bytes: &[u8]) {
    assert_eq!(message.tag(), tag, "a message is lost, repeated, out of order or mislabelled");
    assert!(bytes.is_empty() || message.bytes().addr().is_multiple_of(8), "bytes not aligned to 8");
    // SAFETY: releasing a message consumes it, and checks drop theirs before their engines.
    assert_same(unsafe { &*message.bytes() }, bytes, &format!("the message with tag {tag}"));
}

pub(super) struct End {
    pub(super) engine: Engine,
    pub(super) device: Device,
    other: Address,
    /// Polled, and not yet released.
    pub(super) messages: VecDeque<Message>,
    /// By context: each operation that has been posted and not yet asked about, and how it ended.
    operations: HashMap<u64, Option<Result<u64>>>,
    next_context: u64,
    pub(super) other_has_gone: bool,
}

impl End {
    fn new(engine: &Engine, other: &Engine) -> Result<Self> {
        let mut device = engine.device(0)?;
        device.set_aside_at_most(SET_ASIDE);
        Ok(Self {
            engine: engine.clone(),
            device,
            other: Address::new(other.record(), 0)?,
            messages: VecDeque::new(),
            operations: HashMap::new(),
            next_context: 0,
            other_has_gone: false,
        })
    }

    /// Connects at first need, so an end that only answers relies on its transport to admit peers.
    pub(super) fn peer(&mut self) -> Peer {
        self.device.connect(&self.other).expect("cannot connect")
    }

    pub(super) fn max_message(&mut self) -> usize {
        let peer = self.peer();
        self.device.max_message(peer)
    }

    pub(super) fn longest_message(&mut self) -> usize {
        self.max_message().min(LONGEST)
    }

    pub(super) fn poll(&mut self) {
        match self.device.poll() {
            None => {}
            Some(Event::Message(message)) => {
                assert!(!self.other_has_gone, "a message came after its sender was reported gone");
                assert_eq!(self.device.peer_name(message.peer()), self.other.device());
                self.messages.push_back(message);
            }
            Some(Event::Completion(completion)) => {
                let before = self.operations.insert(completion.context, Some(completion.result));
                assert!(matches!(before, Some(None)), "an operation completed twice");
            }
            Some(Event::PeerGone(..)) => self.other_has_gone = true,
            Some(Event::Fault(fault)) => panic!("{fault}"),
        }
    }

    /// False if there is no room.
    pub(super) fn try_send(&mut self, tag: u16, head: &[u8], body: &[u8]) -> bool {
        let peer = self.peer();
        unless_full(self.device.send(peer, tag, head, body)).is_some()
    }

    /// The send's context, or nothing if a limit has been reached.
    ///
    /// # Safety
    /// As for [`Device::post_send`].
    pub(super) unsafe fn post_send(&mut self, tag: u16, body: *const [u8]) -> Option<u64> {
        let peer = self.peer();
        // SAFETY: the caller's promise.
        let posted = unsafe { self.device.post_send(peer, tag, &[], body, self.next_context) };
        self.note(posted)
    }

    /// The operation's context, or nothing if a limit has been reached.
    ///
    /// # Safety
    /// As for [`Device::post`].
    pub(super) unsafe fn post(&mut self, operation: Operation) -> Option<u64> {
        let peer = self.peer();
        // SAFETY: the caller's promise.
        let posted = unsafe { self.device.post(peer, operation, self.next_context) };
        self.note(posted)
    }

    fn note(&mut self, posted: Result<Posted>) -> Option<u64> {
        let outcome = match posted {
            Err(Error::Full) => return None,
            Err(error) => Some(Err(error)),
            Ok(Posted::Done(value)) => Some(Ok(value)),
            Ok(Posted::Pending) => None,
        };
        let context = self.next_context;
        self.next_context += 1;
        self.operations.insert(context, outcome);
        Some(context)
    }

    /// How an operation ended, if polling has shown that. It can be had only once.
    pub(super) fn outcome(&mut self, context: u64) -> Option<Result<u64>> {
        self.operations[&context].as_ref()?;
        self.operations.remove(&context)?
    }

    /// Checks a message of this end's, and releases it.
    #[track_caller]
    pub(super) fn consume(&mut self, message: Message, tag: u16, bytes: &[u8]) {
        assert_message(&message, tag, bytes);
        // SAFETY: it came from this device, and is given up here.
        unsafe { self.device.release(message) };
    }
}

pub(super) struct Pair {
    transport: String,
    /// The origin, then the target. A device that talks to itself is both.
    pub(super) ends: Vec<End>,
    /// While false, the origin's device is left alone.
    pub(super) origin_polls: bool,
    /// While false, the target's device is left alone.
    pub(super) target_polls: bool,
}

impl Pair {
    pub(super) fn start(
        transport: &str,
        start: impl Fn(ProcessName) -> Result<Engine>,
    ) -> Result<Self> {
        let job = u64::from_ne_bytes(crate::sys::random()?);
        let origin = start(ProcessName { job, rank: 0 })?;
        let ends = if transport == loopback::NAME {
            vec![End::new(&origin, &origin)?]
        } else {
            let target = start(ProcessName { job, rank: 1 })?;
            vec![End::new(&origin, &target)?, End::new(&target, &origin)?]
        };
        Ok(Self { transport: transport.into(), ends, origin_polls: true, target_polls: true })
    }

    pub(super) fn origin(&mut self) -> &mut End {
        &mut self.ends[0]
    }

    pub(super) fn target(&mut self) -> &mut End {
        self.ends.last_mut().expect("at least one end")
    }

    pub(super) fn poll(&mut self) {
        if self.origin_polls {
            self.origin().poll();
        }
        if self.target_polls {
            self.target().poll();
        }
    }

    /// Polls until `attempt` yields something.
    #[track_caller]
    pub(super) fn until<T>(
        &mut self,
        what: &str,
        mut attempt: impl FnMut(&mut Self) -> Option<T>,
    ) -> T {
        wait_for(what, || {
            attempt(self).or_else(|| {
                self.poll();
                attempt(self)
            })
        })
    }

    pub(super) fn send(&mut self, tag: u16, head: &[u8], body: &[u8]) {
        self.until("room to send", |pair| pair.origin().try_send(tag, head, body).then_some(()));
    }

    pub(super) fn receive(&mut self) -> Message {
        self.until("a message", |pair| pair.target().messages.pop_front())
    }

    #[track_caller]
    pub(super) fn expect(&mut self, tag: u16, bytes: &[u8]) {
        let message = self.receive();
        self.target().consume(message, tag, bytes);
    }

    pub(super) fn outcome(&mut self, context: u64) -> Result<u64> {
        self.until("a completion", |pair| pair.origin().outcome(context))
    }

    /// Posts `operation` at the origin, and waits for its end.
    ///
    /// # Safety
    /// As for [`Device::post`].
    pub(super) unsafe fn perform(&mut self, operation: Operation) -> Result<u64> {
        // SAFETY: the caller's promise.
        let context = self.until("a descriptor", |pair| unsafe { pair.origin().post(operation) });
        self.outcome(context)
    }

    /// Checks that nothing is left over, and that the traffic went by the right transport.
    pub(super) fn finish(mut self) {
        for end in &mut self.ends {
            end.poll();
            assert!(end.messages.is_empty(), "a message arrived that was not sent");
            let used: Vec<_> = end.engine.report().iter().map(|peer| peer.transport).collect();
            assert_eq!(used, [&self.transport], "the traffic went by another transport");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::victim::{NETWORK, settings};

    #[test]
    fn a_slow_sender_is_refused_before_it_has_sent_much() {
        let start = |name| Engine::builder(name, settings(NETWORK)).start();
        let (mut pair, body) = (Pair::start("fabric", start).unwrap(), [0; 8 << 10]);
        pair.send(0, &[], &body);
        let is_refused_for_good = |_| {
            (0..100).all(|_| {
                thread::sleep(Duration::from_millis(1));
                !pair.origin().try_send(0, &[], &body)
            })
        };
        assert!((0..4 * SET_ASIDE / body.len()).any(is_refused_for_good));
    }
}
