//! Ranks as futures, which are polled in a seeded order.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::task::{Context, Waker};

use fastrand::Rng;

use crate::collective::{Arrived, Bytes, Collective, Commons, Messages, Scheduler, Site};
use crate::matching::Transfer;
use crate::messaging::RequestId;
use crate::{Error, Result};

/// The transfers on the longest chain that has led to a rank's present state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Chain {
    pub(super) network: u32,
    pub(super) in_host: u32,
    /// Those of the latter that went from one package to another.
    pub(super) between_packages: u32,
}

struct Message {
    transfer: Option<usize>,
    bytes: Bytes,
    /// That of a message that was sent eagerly.
    _copy: Vec<u8>,
    signature: u32,
    chain: Chain,
}

#[derive(Default)]
struct Pair {
    messages: VecDeque<Message>,
    receives: VecDeque<(usize, Bytes)>,
}

#[derive(Default)]
pub(super) struct Network {
    pairs: HashMap<(u32, u32), Pair>,
    /// By transfer: its end, and for a receive the chain that it continues.
    ends: Vec<Option<(Result<Arrived>, Chain)>>,
    /// By transfer: its sender and its receiver.
    routes: Vec<(u32, u32)>,
    pub(super) chains: HashMap<u32, Chain>,
    /// The sender and the receiver of each message.
    pub(super) log: Vec<(u32, u32)>,
    pub(super) dead: Option<u32>,
    failure: Option<Error>,
}

pub(super) struct World {
    pub(super) sites: Vec<Site>,
    /// Otherwise a send ends only with its receive, and its bytes are read only then.
    pub(super) is_eager: bool,
    /// These ranks cannot map slots.
    pub(super) unable: Vec<u32>,
    pub(super) network: RefCell<Network>,
}

pub(super) struct Rank<'a> {
    pub(super) scheduler: Scheduler,
    port: Port<'a>,
    rng: Rng,
}

impl Rank<'_> {
    pub(super) fn index(&self) -> u32 {
        self.port.rank
    }

    /// At times tries the short way first, as a runtime would.
    pub(super) async fn run(&mut self, call: Collective<'_>) -> Result<usize> {
        // SAFETY: each test keeps its buffers until the future has ended.
        unsafe {
            let mut try_run = || self.scheduler.try_run(&self.port, (&call, 0), 0);
            match self.rng.bool().then(&mut try_run).flatten() {
                Some(result) => Ok(result),
                None => self.scheduler.run(&self.port, &call, 0).await.map_err(|error| *error),
            }
        }
    }
}

impl World {
    pub(super) fn new(sites: Vec<Site>) -> Self {
        Self { sites, is_eager: false, unable: Vec::new(), network: RefCell::default() }
    }

    /// So many ranks on each host, in order.
    pub(super) fn on_hosts(counts: &[usize]) -> Self {
        Self::new(
            (0..).zip(counts).flat_map(|(host, &count)| vec![Site::on(host); count]).collect(),
        )
    }

    pub(super) fn without_slots(self) -> Self {
        Self { unable: (0..self.size()).collect(), ..self }
    }

    pub(super) fn size(&self) -> u32 {
        self.sites.len() as u32
    }

    pub(super) fn host_of(&self, rank: u32) -> u64 {
        self.sites[rank as usize].path()[0]
    }

    pub(super) fn ranks(&self, seed: u64) -> Vec<Rank<'_>> {
        let rank = |rank| {
            let commons =
                if self.unable.contains(&rank) { Commons::spent() } else { Commons::default() };
            let mut scheduler = Scheduler::new(rank, self.size(), commons.into());
            scheduler.ask_for_slots_at_once();
            let rng = Rng::with_seed(seed ^ u64::from(rank));
            Rank { scheduler, port: Port { world: self, rank }, rng }
        };
        (0..self.size()).map(rank).collect()
    }
}

/// Runs `body` on each of `ranks`. Some get far ahead of the others.
pub(super) fn run<'a, T>(
    ranks: &mut [Rank<'a>],
    seed: u64,
    body: impl AsyncFn(&mut Rank<'a>) -> T,
) -> Vec<T> {
    let (mut rng, mut results) = (Rng::with_seed(seed), Vec::from_iter(ranks.iter().map(|_| None)));
    let mut running = Vec::from_iter(ranks.iter_mut().map(|rank| Box::pin(body(rank))).enumerate());
    for sweep in 0.. {
        assert!(sweep < 200_000, "the ranks hang");
        rng.shuffle(&mut running);
        let slow = rng.usize(..results.len());
        running.retain_mut(|(index, future)| {
            let mut poll = || future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            let is_polled = *index != slow || rng.u8(..4) == 0;
            !is_polled || poll().map(|result| results[*index] = Some(result)).is_pending()
        });
        if running.is_empty() {
            break;
        }
    }
    results.into_iter().flatten().collect()
}

struct Port<'a> {
    world: &'a World,
    rank: u32,
}

fn transfer(index: usize) -> Transfer {
    Transfer { request: RequestId::from_bits(1 << 32 | index as u64), posted: None }
}

fn index_of(transfer: Transfer) -> usize {
    transfer.request.to_bits() as u32 as usize
}

impl Network {
    fn begin(&mut self, route: (u32, u32)) -> usize {
        self.routes.push(route);
        self.ends.push(None);
        self.ends.len() - 1
    }

    fn deliver(&mut self, key: (u32, u32)) {
        let Pair { messages, receives } = self.pairs.entry(key).or_default();
        let count = messages.len().min(receives.len());
        for (message, (receive, to)) in messages.drain(..count).zip(receives.drain(..count)) {
            let (len, signature) = (message.bytes.len(), message.signature);
            to.piece(0, len).copy_from(message.bytes.piece(0, to.len()));
            self.ends[receive] = Some((Ok(Arrived { len, signature }), message.chain));
            if let Some(send) = message.transfer {
                self.ends[send] = Some((Ok(Arrived::default()), Chain::default()));
            }
        }
    }
}

impl Messages for Port<'_> {
    fn site(&self) -> Site {
        self.world.sites[self.rank as usize]
    }

    fn send(&self, to: u32, mut bytes: Bytes, signature: u32) -> Result<Option<Transfer>> {
        let network = &mut *self.world.network.borrow_mut();
        let mut chain = network.chains.get(&self.rank).copied().unwrap_or_default();
        let [ours, theirs] = [self.rank, to].map(|rank| self.world.sites[rank as usize].path());
        if ours[0] == theirs[0] {
            chain.in_host += 1;
            chain.between_packages += u32::from(ours[1] != theirs[1]);
        } else {
            chain.network += 1;
        }
        let (send, mut copy) =
            ((!self.world.is_eager).then(|| network.begin((self.rank, to))), Vec::new());
        if send.is_none() {
            copy = bytes.to_vec();
            bytes = (&raw const copy[..]).into();
        }
        let message = Message { transfer: send, bytes, _copy: copy, signature, chain };
        network.pairs.entry((self.rank, to)).or_default().messages.push_back(message);
        network.log.push((self.rank, to));
        Ok(send.map(transfer))
    }

    fn receive(&self, from: u32, bytes: Bytes) -> Result<Transfer> {
        let network = &mut *self.world.network.borrow_mut();
        let receive = network.begin((from, self.rank));
        network.pairs.entry((from, self.rank)).or_default().receives.push_back((receive, bytes));
        Ok(transfer(receive))
    }

    fn test(&self, transfer: Transfer) -> Option<Result<Arrived>> {
        let network = &mut *self.world.network.borrow_mut();
        network.deliver(network.routes[index_of(transfer)]);
        let (result, chain) = network.ends[index_of(transfer)].take()?;
        let own = network.chains.entry(self.rank).or_default();
        *own = chain.max(*own);
        Some(result)
    }

    fn cancel(&self, transfer: Transfer) {
        let (network, index) = (&mut *self.world.network.borrow_mut(), index_of(transfer));
        for pair in network.pairs.values_mut() {
            pair.messages.retain(|message| message.transfer != Some(index));
            pair.receives.retain(|receive| receive.0 != index);
        }
        network.ends[index] = Some((Err(Error::Cancelled), Chain::default()));
    }

    fn check(&self, awaited: u32) -> Result<()> {
        let network = self.world.network.borrow();
        match &network.failure {
            Some(failure) => Err(failure.clone()),
            None if network.dead == Some(awaited) => {
                Err(Error::System(format!("{awaited} is dead")))
            }
            None => Ok(()),
        }
    }

    fn give_up(&self, why: &Error) {
        self.world.network.borrow_mut().failure.get_or_insert(why.clone());
    }

    fn is_about_to_sleep(&self) -> bool {
        false
    }

    fn wake(&self, _: u32) {}
}
