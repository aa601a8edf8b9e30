//! Carries the monitor's requests to other nodes, and its replies back. Its thread starts at the first.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use antidote::Mutex;
use bytelane_modex::spawn_background;
use bytelane_status::{Monitor, Reply, State};

use crate::base::error::Doing;
use crate::sys::{Doorbell, Poller, wait_readable};
use crate::transport::fabric::{Handshake, Network, News, SideChannel};
use crate::{Address, Peer, Result};

/// The thread goes on polling for this long after anything has happened, ever less often.
const LINGER: Duration = Duration::from_secs(1);

/// Nobody waits longer for a reply.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// A text ends with its request's number, which has this bit in a reply.
const IS_REPLY: u64 = 1 << 63;

type Asker = mpsc::Sender<Result<Vec<u8>, State>>;

struct Requests {
    channel: SideChannel,
    awaited: HashMap<u64, (Peer, Instant, Asker)>,
    count: u64,
    last_active: Instant,
    is_stopping: bool,
}

pub(super) struct Courier {
    state: Mutex<Requests>,
    doorbell: Doorbell,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Courier {
    pub(super) fn start(network: &Network, monitor: Arc<Monitor>) -> Result<Arc<Self>> {
        let (poller, doorbell) = (Poller::new()?, Doorbell::new()?);
        let channel = network.open_side_channel()?;
        poller.add(channel.doorbell(), 0).and_then(|()| poller.add(&doorbell, 0))?;
        let state = Requests {
            channel,
            awaited: HashMap::new(),
            count: 0,
            last_active: Instant::now(),
            is_stopping: false,
        };
        let courier =
            Arc::new(Self { state: Mutex::new(state), doorbell, thread: Mutex::new(None) });
        let theirs = courier.clone();
        let run = move || {
            while let Some(limit) = theirs.work(&monitor) {
                wait_readable(&poller, limit);
            }
        };
        *courier.thread.lock() =
            Some(spawn_background("bytelane-status", run).doing("start a thread")?);
        Ok(courier)
    }

    /// Afterwards it leaves the network alone.
    pub(super) fn stop(&self) {
        self.update(|state| state.is_stopping = true);
        self.thread.lock().take().map(JoinHandle::join);
    }

    pub(super) fn accept(&self, handshake: Handshake) {
        self.update(|state| state.channel.accept(handshake));
    }

    pub(super) fn ask(&self, address: &Address, request: Vec<u8>) -> Reply {
        let (sender, reply) = mpsc::channel();
        self.update(|state| {
            let Some(peer) = state.channel.connect(address) else { return };
            state.count += 1;
            state.awaited.insert(state.count, (peer, Instant::now(), sender));
            state.channel.send(peer, numbered(request, state.count));
        });
        reply
    }

    fn update(&self, work: impl FnOnce(&mut Requests)) {
        let mut state = self.state.lock();
        if !state.is_stopping {
            state.last_active = Instant::now();
            work(&mut state);
            self.doorbell.ring();
        }
    }

    /// Returns how long the thread may sleep, unless it is to stop.
    fn work(self: &Arc<Self>, monitor: &Arc<Monitor>) -> Option<Option<Duration>> {
        self.doorbell.clear();
        let mut state = Some(self.state.lock()).filter(|state| !state.is_stopping)?;
        for news in state.channel.poll() {
            state.last_active = Instant::now();
            match news {
                News::Text(peer, text) => self.take(&mut state, monitor, peer, text),
                News::Lost(peer, has_ended) => {
                    let senders = state.awaited.extract_if(|_, (awaited, ..)| *awaited == peer);
                    senders.for_each(|(_, (.., sender))| {
                        _ = has_ended.then(|| sender.send(Err(State::Gone)))
                    });
                }
            }
        }
        state.awaited.retain(|_, (_, since, _)| since.elapsed() < LONGEST_WAIT);
        let idle = state.last_active.elapsed();
        Some(match state.channel.arm() {
            false => Some(Duration::ZERO),
            true => (idle < LINGER || state.channel.is_sending())
                .then(|| (idle / 8).clamp(LINGER / 1000, LINGER)),
        })
    }

    fn take(
        self: &Arc<Self>,
        state: &mut Requests,
        monitor: &Arc<Monitor>,
        peer: Peer,
        text: Vec<u8>,
    ) {
        let Some((text, number)) = text
            .split_last_chunk()
            .map(|(text, number)| (text.to_vec(), u64::from_le_bytes(*number)))
        else {
            return;
        };
        if number & IS_REPLY == 0 {
            let courier = self.clone();
            monitor.in_background(move |monitor| {
                let reply = numbered(monitor.answer(&text), number | IS_REPLY);
                courier.update(|state| state.channel.send(peer, reply));
            });
        } else if let Some((.., sender)) = state.awaited.remove(&(number & !IS_REPLY)) {
            _ = sender.send(Ok(text));
        }
    }
}

fn numbered(mut text: Vec<u8>, number: u64) -> Vec<u8> {
    text.extend(number.to_le_bytes());
    text
}
