//! A transport within one process, which does all that the contract allows to be awkward.
//!
//! It refuses sends, delays messages, lets one peer's overtake another's, and ends native operations
//! late, out of order, or by handing them back. It spoils a message as soon as it is released.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytelane::transport::{
    Arrival, Driver, Host, Label, Operation, OperationId, Outgoing, Started, Transport,
};
use bytelane::{Address, DeviceName, Peer, Result};
use fastrand::Rng;
use rustix::event::{EventfdFlags, eventfd};
use zerocopy::IntoBytes;

use crate::plan::one_of;

pub const NAME: &str = "erratic";

#[derive(Clone, Copy, Debug)]
struct Habits {
    max_message: usize,
    /// Unreleased messages from one device to another.
    capacity: usize,
    /// Of 256 sends and operations that there is room for.
    refusals: u8,
    longest_delay_in_us: u64,
    has_native_operations: bool,
    has_readiness: bool,
}

type Mailboxes = Mutex<HashMap<DeviceName, Arc<Mailbox>>>;

/// Serves every rank of one job.
pub struct Erratic {
    habits: Habits,
    rng: Mutex<Rng>,
    mailboxes: Arc<Mailboxes>,
}

impl Erratic {
    pub fn new(rng: &mut Rng) -> Self {
        let habits = Habits {
            max_message: one_of(rng, &[256, 4001, 64 << 10, 64 << 10]),
            capacity: one_of(rng, &[1, 2, 16, 300]),
            refusals: one_of(rng, &[0, 20, 150]),
            longest_delay_in_us: one_of(rng, &[0, 20, 500]),
            has_native_operations: rng.bool(),
            has_readiness: rng.u8(..4) != 0,
        };
        println!("{habits:?}");
        Self { habits, rng: rng.fork().into(), mailboxes: Arc::default() }
    }

    /// Enough pieces to fill a line several times over. More would only take time.
    pub fn longest_transfer(&self) -> usize {
        self.habits.max_message * 8 * self.habits.capacity.min(16)
    }
}

impl Driver for Erratic {
    fn name(&self) -> &'static str {
        NAME
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn open(&self, own: &Address) -> Result<Box<dyn Transport>> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap();
        let mailbox = Arc::new(Mailbox { lines: Mutex::default(), bell });
        self.mailboxes.lock().unwrap().insert(own.device(), mailbox.clone());
        Ok(Box::new(Port {
            name: own.device(),
            habits: self.habits,
            rng: self.rng.lock().unwrap().fork(),
            mailbox,
            mailboxes: self.mailboxes.clone(),
            peers: HashMap::new(),
            lent: HashMap::new(),
            running: Vec::new(),
        }))
    }
}

struct Mailbox {
    /// By sender.
    lines: Mutex<BTreeMap<DeviceName, Line>>,
    bell: OwnedFd,
}

impl Mailbox {
    fn ring(&self) {
        rustix::io::write(&self.bell, 1u64.as_bytes()).unwrap();
    }
}

#[derive(Default)]
struct Line {
    letters: VecDeque<Letter>,
    unreleased: usize,
}

struct Letter {
    due: Instant,
    label: Label,
    len: usize,
    /// Never empty, so that its address can stand for the letter.
    words: Vec<u64>,
}

struct Port {
    name: DeviceName,
    habits: Habits,
    rng: Rng,
    mailbox: Arc<Mailbox>,
    mailboxes: Arc<Mailboxes>,
    peers: HashMap<Peer, DeviceName>,
    /// By slot, with the sender.
    lent: HashMap<u64, (DeviceName, Letter)>,
    running: Vec<(Instant, OperationId, Operation)>,
}

impl Port {
    /// Nothing else would say when to try again, so it rings the bell.
    fn refuses(&mut self) -> bool {
        let refuses = self.rng.u8(..) < self.habits.refusals;
        if refuses {
            self.mailbox.ring();
        }
        refuses
    }

    /// Mostly soon, since a long transfer is thousands of messages.
    fn due(&mut self) -> Instant {
        let longest = if self.rng.u8(..16) == 0 { self.habits.longest_delay_in_us } else { 0 };
        Instant::now() + Duration::from_micros(self.rng.u64(..=longest))
    }

    fn mailbox_of(&self, device: DeviceName) -> Option<Arc<Mailbox>> {
        self.mailboxes.lock().unwrap().get(&device).cloned()
    }
}

// SAFETY: a letter stays in `lent` until it is released, and an operation is carried out before it
// is reported.
unsafe impl Transport for Port {
    fn max_message(&self) -> usize {
        self.habits.max_message
    }

    fn connect(&mut self, peer: Peer, address: &Address) -> Result<(), String> {
        self.peers.insert(peer, address.device());
        Ok(())
    }

    fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> bool {
        assert!(message.len() <= self.habits.max_message, "the engine has passed max_message");
        let mailbox = self.mailbox_of(self.peers[&peer]);
        let Some(mailbox) = mailbox.filter(|_| !self.refuses()) else { return false };
        let mut lines = mailbox.lines.lock().unwrap();
        let line = lines.entry(self.name).or_default();
        if line.unreleased == self.habits.capacity {
            return false;
        }
        let (len, mut words) = (message.len(), vec![0u64; message.len() / 8 + 1]);
        // SAFETY: the words are longer than the message.
        unsafe { message.copy_to(words.as_mut_ptr().cast()) };
        line.letters.push_back(Letter { due: self.due(), label: message.label(), len, words });
        line.unreleased += 1;
        mailbox.ring();
        true
    }

    fn receive(&mut self, host: &mut Host<'_>) -> Option<Arrival> {
        let mut lines = self.mailbox.lines.lock().unwrap();
        let mut waiting: Vec<_> =
            lines.iter_mut().filter(|(_, line)| !line.letters.is_empty()).collect();
        if waiting.is_empty() && self.running.is_empty() {
            _ = rustix::io::read(&self.mailbox.bell, &mut [0; 8]);
        }
        waiting.retain(|(_, line)| line.letters[0].due <= Instant::now());
        let (&sender, line) = self.rng.choice(waiting)?;
        let (letter, peer) = (line.letters.pop_front()?, host.admit(sender));
        self.peers.insert(peer, sender);
        let slot = letter.words.as_ptr() as u64;
        let arrival =
            Arrival::new(peer, letter.label, &letter.words.as_bytes()[..letter.len], slot);
        self.lent.insert(slot, (sender, letter));
        Some(arrival)
    }

    fn release(&mut self, slot: u64) {
        let (sender, mut letter) = self.lent.remove(&slot).expect("a slot was released twice");
        letter.words.as_mut_bytes().fill(0xdd);
        self.mailbox.lines.lock().unwrap().get_mut(&sender).unwrap().unreleased -= 1;
        self.mailbox_of(sender).unwrap().ring();
    }

    unsafe fn start(&mut self, _: Peer, operation: &Operation, id: OperationId) -> Started {
        if !self.habits.has_native_operations {
            return Started::Unsupported;
        }
        match self.rng.u8(..8) {
            _ if self.refuses() => Started::Busy,
            0 => Started::Unsupported,
            // SAFETY: the caller's promise.
            1 => Started::Done(unsafe { carry_out(operation) }),
            _ => {
                let due = self.due();
                self.running.push((due, id, *operation));
                self.mailbox.ring();
                Started::Pending
            }
        }
    }

    fn progress(&mut self, host: &mut Host<'_>) {
        let Some(position) = self.rng.choice(0..self.running.len()) else { return };
        if self.running[position].0 > Instant::now() || self.rng.bool() {
            return;
        }
        match self.running.swap_remove(position) {
            (_, id, Operation::Put { .. } | Operation::Get { .. }) if self.rng.u8(..4) == 0 => {
                host.emulate(id);
            }
            // SAFETY: the operation has not been reported.
            (_, id, operation) => host.finished(id, Ok(unsafe { carry_out(&operation) })),
        }
    }

    fn readiness(&self) -> Option<BorrowedFd<'_>> {
        self.habits.has_readiness.then(|| self.mailbox.bell.as_fd())
    }
}

/// # Safety
/// The memory at both ends must be valid, and lie in this process.
unsafe fn carry_out(operation: &Operation) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        match *operation {
            Operation::Put { from, to, .. } => {
                (to.address as *mut u8).copy_from(from.cast(), from.len());
            }
            Operation::Get { from, to, .. } => {
                (from.address as *const u8).copy_to(to.cast(), to.len());
            }
            Operation::Atomic { atomic, at } => return atomic.apply(at.address as *mut u8),
            _ => unimplemented!("{operation:?}"),
        }
    }
    0
}
