//! Chooses the algorithm for each call, from what all ranks know, and sets a group up as it is used.
//!
//! Setting up makes every rank wait for all. So it happens only in calls that do that anyway, since
//! programs count on the root of a short broadcast not to wait.

use std::cell::OnceCell;
use std::sync::Arc;

use zerocopy::{FromBytes, IntoBytes};

use super::Result;
use super::algorithms::flat::{self, Cut};
use super::algorithms::{Members, all_to_all, broadcast, gather, scan, sliced, tree};
use super::bytes::Bytes;
use super::call::{Blocks, Collective, Operator};
use super::commons::Commons;
use super::exchange::{Exchange, PIECE};
use super::layout::{Layout, RADIX};
use super::messages::Messages;
use super::shared::Shared;
use super::sharing;
use super::short::Round;
use super::site::Site;
use crate::Error;

/// Slots take as long to set up as some hundred short collectives, so a group gets them at this call.
const CALLS_BEFORE_SLOTS: u64 = 32;

/// After a refusal, it asks again when it has had so many times more.
const BACKOFF: u64 = 8;

/// Gathers and all-to-alls pass blocks of up to this length through leaders.
const SHORT_BLOCK: usize = 1 << 10;

/// Among more ranks, the pieces of an all-to-all's blocks would be shorter than this, and slow to copy.
const FEW: u32 = 16;
const SHORT_PIECE: usize = PIECE / FEW as usize;

/// The most that a leader holds in an all-to-all, three times over.
const MOST_AT_LEADER: usize = 8 << 20;

/// One rank's state for the collectives of one group.
pub(crate) struct Scheduler {
    plan: Plan,
    shared: Option<Box<Shared>>,
    /// Whether ranks sleep while they wait, and so must be woken.
    has_sleepers: bool,
    /// The most ranks among which a call may run at once.
    most_at_once: usize,
    /// Why no more collectives can run.
    failure: Option<Box<Error>>,
}

/// What the choices rest on.
struct Plan {
    rank: u32,
    size: u32,
    by_rank: OnceCell<Arc<Layout>>,
    by_site: Option<Arc<Layout>>,
    calls: u64,
    /// The call from which it asks for slots.
    slots_due: u64,
    commons: Arc<Commons>,
}

impl Scheduler {
    pub(crate) fn new(rank: u32, size: u32, commons: Arc<Commons>) -> Self {
        let (by_rank, by_site, shared, has_sleepers, failure) = Default::default();
        let plan =
            Plan { rank, size, by_rank, by_site, calls: 0, slots_due: CALLS_BEFORE_SLOTS, commons };
        Self { plan, shared, has_sleepers, most_at_once: RADIX, failure }
    }

    pub(crate) fn ask_for_slots_at_once(&mut self) {
        self.plan.slots_due = 0;
    }

    /// Has every call [`run`](Self::run).
    pub(crate) fn never_run_at_once(&mut self) {
        self.most_at_once = 0;
    }

    pub(crate) fn wake_sleepers(&mut self) {
        self.has_sleepers = true;
    }

    pub(crate) fn has_slots(&self) -> bool {
        self.shared.is_some()
    }

    pub(crate) fn hosts(&self) -> Option<usize> {
        self.plan.by_site.as_ref().map(|layout| layout.hosts.count())
    }

    /// Runs a short call among few ranks at once, unless it has to look more than `patience` times in
    /// vain. Otherwise the same call must [`run`](Self::run).
    ///
    /// # Safety
    /// The call's memory must be valid.
    #[inline(always)]
    pub(crate) unsafe fn try_run(
        &mut self,
        messages: &dyn Messages,
        (call, fingerprint): (&Collective<'_>, u32),
        patience: u32,
    ) -> Option<usize> {
        let Self {
            plan: Plan { rank, size, .. },
            shared: Some(shared),
            has_sleepers,
            most_at_once,
            failure: None,
        } = self
        else {
            return None;
        };
        let (rank, size) = (*rank, *size);
        let is_flat = shared.ranks.len() == size as usize && size as usize <= *most_at_once;
        (is_flat && call.is_valid(rank, size)).then_some(())?;
        let signature = call.signature(fingerprint);
        let mut round =
            Round { shared, rank: rank as usize, size: size as usize, signature, patience };
        let result = round.run(call, sliced_from(true, size))?;
        if *has_sleepers {
            shared.wake_sleepers(messages);
        }
        Some(result)
    }

    /// Returns the root's length for a broadcast, and otherwise 0.
    ///
    /// # Safety
    /// The call's memory must stay valid until the future has ended, and for ever if it is dropped sooner.
    #[inline(always)]
    pub(crate) async unsafe fn run(
        &mut self,
        messages: &dyn Messages,
        call: &Collective<'_>,
        fingerprint: u32,
    ) -> Result<usize> {
        let Self { plan, shared, has_sleepers, failure, .. } = self;
        failure.as_ref().map_or(Ok(()), |error| Err(error.clone()))?;
        let (ranks, signature) = ((plan.rank, plan.size), call.signature(fingerprint));
        let exchange = &mut Exchange::new(ranks, (shared, *has_sleepers), messages, signature);
        exchange.operator = call.operator();
        let result = plan.run(exchange, messages, call).await;
        if let Err(error) = &result {
            exchange.abandon(failure.insert(error.clone())).await;
        }
        exchange.finish();
        result
    }
}

impl Plan {
    /// The layout that needs no knowledge of the hardware, and keeps the ranks in order.
    fn by_rank(&self) -> &Layout {
        let alike = || vec![Site::default(); self.size as usize];
        self.by_rank.get_or_init(|| self.commons.layout(self.rank, &alike()))
    }

    #[inline(always)]
    fn best_known(&self) -> &Layout {
        self.by_site.as_deref().unwrap_or_else(|| self.by_rank())
    }

    #[inline(always)]
    fn for_operator(&self, operator: &dyn Operator) -> &Layout {
        let best = self.best_known();
        if best.is_in_rank_order() || operator.is_commutative() { best } else { self.by_rank() }
    }

    #[inline(always)]
    fn needs_setting_up(&self) -> bool {
        self.by_site.is_none() || self.calls >= self.slots_due
    }

    async fn set_up(&mut self, exchange: &mut Exchange<'_>, messages: &dyn Messages) -> Result<()> {
        if self.by_site.is_none() {
            let each = size_of::<Site>();
            let all = exchange.allocate(each * self.size as usize)?;
            let sites = Blocks::equal(all.raw(), each);
            sites.of(self.rank).write(messages.site().as_bytes());
            all_gather(exchange, self.by_rank(), (sites.of(self.rank), sites)).await?;
            let all = all.to_vec();
            let sites = <[Site]>::ref_from_bytes(&all).expect("it has whole ones");
            self.by_site = Some(self.commons.layout(self.rank, sites));
        }
        if self.calls >= self.slots_due {
            let ranks = self.best_known().neighbours.clone();
            self.slots_due = u64::MAX;
            if let Ok(own) = ranks.binary_search(&self.rank)
                && ranks.len() > 1
            {
                match sharing::agree(exchange, &ranks, self.commons.permit()).await? {
                    Some(boards) => {
                        *exchange.shared = Some(Shared::new(boards, ranks, own).into());
                    }
                    None => self.slots_due = self.calls.max(CALLS_BEFORE_SLOTS) * BACKOFF,
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    async fn run(
        &mut self,
        exchange: &mut Exchange<'_>,
        messages: &dyn Messages,
        call: &Collective<'_>,
    ) -> Result<usize> {
        call.is_valid(self.rank, self.size).then_some(()).ok_or_else(|| call.invalid(self.size))?;
        if self.size == 1 {
            return Ok(run_alone(call));
        }
        self.calls += 1;
        if self.needs_setting_up() && waits_for_all(call) {
            Box::pin(self.set_up(exchange, messages)).await?;
        }
        match *call {
            Collective::Barrier => {
                let nothing = (Bytes::EMPTY, Bytes::EMPTY);
                all_reduce(exchange, self.best_known(), nothing, &NoOperator).await?;
            }
            Collective::AllReduce { input, output, operator } => {
                let buffers = (input.into(), output.into());
                all_reduce(exchange, self.for_operator(operator), buffers, operator).await?;
            }
            Collective::Broadcast { buffer, root } => {
                return broadcast::broadcast(exchange, (self.best_known(), root), buffer.into())
                    .await;
            }
            Collective::AllGather { input, output } => {
                all_gather(exchange, self.best_known(), (input.into(), output)).await?;
            }
            Collective::AllToAll { input, output } => {
                all_to_all(exchange, self.best_known(), (input, output)).await?;
            }
            Collective::Reduce { input, output, operator, root } => {
                let buffers = (input.into(), output.into());
                // A short one may come before the set-up, and must round as the later ones do.
                let layout =
                    if input.len() > PIECE { self.for_operator(operator) } else { self.by_rank() };
                match input.len() > PIECE && self.size > 2 {
                    true => {
                        sliced::reduce(exchange, (layout, Some(root)), buffers, operator).await?
                    }
                    false => tree::reduce(exchange, (layout, root), buffers, operator).await?,
                }
            }
            Collective::ReduceScatter { input, output, operator } => {
                self.reduce_scatter(exchange, (input, output.into()), operator).await?;
            }
            Collective::Scan { input, output, operator, is_inclusive } => {
                scan::scan(exchange, (input.into(), output.into()), operator, is_inclusive).await?;
            }
            Collective::Gather { input, output, root } => {
                let (layout, buffers) = (self.best_known(), (input.into(), output));
                match output.each().is_some() && input.len() <= SHORT_BLOCK && !layout.is_flat() {
                    true => gather::gather_by_tree(exchange, (layout, root), buffers).await?,
                    false => gather::gather_directly(exchange, root, buffers).await?,
                }
            }
            Collective::Scatter { input, output, root } => {
                let (layout, buffers) = (self.best_known(), (input, output.into()));
                match input.each().is_some() && output.len() <= SHORT_BLOCK {
                    true => gather::scatter_by_tree(exchange, (layout, root), buffers).await?,
                    false => gather::scatter_directly(exchange, root, buffers).await?,
                }
            }
        }
        Ok(0)
    }

    async fn reduce_scatter(
        &self,
        exchange: &mut Exchange<'_>,
        (input, output): (Blocks<'_>, Bytes),
        operator: &dyn Operator,
    ) -> Result<()> {
        let layout = self.best_known();
        if layout.is_one_host() {
            let cut = Cut::new(input.longest(), self.size as usize - 1, operator.element_len());
            let buffers = (|rank| input.of(rank as u32), output);
            return flat::reduce_scatter(
                exchange,
                (everyone(layout, self.rank), cut),
                buffers,
                operator,
            )
            .await;
        }
        let lens = |ranks| (0..ranks).map(|rank| input.of(rank).len()).sum::<usize>();
        let all = exchange.allocate(lens(self.size))?;
        (0..self.size).fold(0, |start, rank| {
            all.part(start..start + input.of(rank).len()).copy_from(input.of(rank));
            start + input.of(rank).len()
        });
        all_reduce(exchange, self.for_operator(operator), (all, all), operator).await?;
        output.copy_from(all.part(lens(self.rank)..lens(self.rank + 1)));
        Ok(())
    }
}

/// Whether every rank waits for all others, in any MPI library.
#[inline(always)]
fn waits_for_all(call: &Collective<'_>) -> bool {
    match call {
        Collective::Barrier
        | Collective::AllReduce { .. }
        | Collective::ReduceScatter { .. }
        | Collective::AllGather { .. } => true,
        Collective::AllToAll { input, .. } => input.each().is_some(),
        Collective::Reduce { input, .. } => input.len() > PIECE,
        _ => false,
    }
}

/// From this length, an all-reduce pays for further steps that share the combining out.
#[inline(always)]
fn sliced_from(is_one_host: bool, size: u32) -> usize {
    match (is_one_host, size) {
        // Each would move as many bytes.
        (true, 2) => usize::MAX,
        (true, _) => 8 << 10,
        (false, _) => PIECE + 1,
    }
}

/// For a layout of one host.
#[inline(always)]
fn everyone(layout: &Layout, rank: u32) -> Members<'_> {
    Members { ranks: &layout.neighbours, own: rank as usize }
}

#[inline(always)]
async fn all_reduce(
    exchange: &mut Exchange<'_>,
    layout: &Layout,
    buffers: (Bytes, Bytes),
    operator: &dyn Operator,
) -> Result<()> {
    if buffers.0.len() >= sliced_from(layout.is_one_host(), exchange.size) {
        sliced::reduce(exchange, (layout, None), buffers, operator).await
    } else if layout.is_flat() {
        let (members, round) = (everyone(layout, exchange.rank), exchange.round());
        flat::all_reduce(exchange, members, buffers, operator).await?;
        exchange.note_all_began(round);
        Ok(())
    } else {
        tree::all_reduce(exchange, layout, buffers, operator).await
    }
}

#[inline(always)]
async fn all_gather(
    exchange: &mut Exchange<'_>,
    layout: &Layout,
    (input, output): (Bytes, Blocks<'_>),
) -> Result<()> {
    let longest = output.longest();
    if layout.is_flat() || (layout.is_one_host() && longest > SHORT_BLOCK) {
        let members = (everyone(layout, exchange.rank), Cut::new(longest, 1, 1));
        flat::gather(exchange, members, (input, |rank| output.of(rank as u32)), None).await
    } else {
        gather::all_gather(exchange, layout, (input, output)).await
    }
}

#[inline(always)]
async fn all_to_all(
    exchange: &mut Exchange<'_>,
    layout: &Layout,
    blocks: (Blocks<'_>, Blocks<'_>),
) -> Result<()> {
    let at_leader = |each: usize| {
        let most_local = layout.hosts.spans().map(|host| host.len()).max().unwrap_or(1);
        (most_local > 1).then(|| each * most_local * exchange.size as usize)
    };
    match blocks.0.each() {
        Some(each) if layout.is_one_host() && (each <= SHORT_PIECE || exchange.size <= FEW) => {
            flat::all_to_all(exchange, everyone(layout, exchange.rank), blocks).await
        }
        Some(each @ ..=SHORT_BLOCK) if at_leader(each).is_some_and(|it| it <= MOST_AT_LEADER) => {
            all_to_all::by_hosts(exchange, layout, blocks).await
        }
        _ => all_to_all::pairwise(exchange, blocks).await,
    }
}

fn run_alone(call: &Collective<'_>) -> usize {
    let (from, to): (Bytes, Bytes) = match *call {
        Collective::Barrier | Collective::Scan { is_inclusive: false, .. } => return 0,
        Collective::Broadcast { buffer, .. } => return buffer.len(),
        Collective::Reduce { input, output, .. }
        | Collective::AllReduce { input, output, .. }
        | Collective::Scan { input, output, .. } => (input.into(), output.into()),
        Collective::ReduceScatter { input, output, .. }
        | Collective::Scatter { input, output, .. } => (input.of(0), output.into()),
        Collective::Gather { input, output, .. } | Collective::AllGather { input, output } => {
            (input.into(), output.of(0))
        }
        Collective::AllToAll { input, output } => (input.of(0), output.of(0)),
    };
    to.copy_from(from);
    0
}

/// A barrier is an all-reduce of no bytes.
struct NoOperator;

impl Operator for NoOperator {
    fn element_len(&self) -> usize {
        1
    }

    fn is_commutative(&self) -> bool {
        true
    }

    unsafe fn combine(&self, _: *const u8, _: *const u8, _: *mut u8, _: usize) {}
}
