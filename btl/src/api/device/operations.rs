//! The table of a device's operations, from their start until their result is claimed.

use std::mem;

use zerocopy::little_endian::U64;

use crate::sys::random;
use crate::{Buffer, Error, Peer, Result};

/// An index, under a stamp that changes with each use of it.
pub(super) type Id = u64;

/// The context of a send whose end nobody waits for.
pub(super) const UNTRACKED: Id = u64::MAX;

/// Who is told of an operation's end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// The holder of a ticket.
    Ticket,
    /// The inbox, or a blocking call.
    Device,
    Scope,
    /// It timed out, and only has to keep its buffer alive.
    Nobody,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A short message in the engine's backlog.
    Send,
    /// A long message, which its receipt ends.
    Offer,
    Rma,
    /// The get that answers the offer with this id.
    Fetch(U64),
}

impl Kind {
    fn is_rma(self) -> bool {
        matches!(self, Self::Rma | Self::Fetch(_))
    }
}

pub(super) struct Operation {
    pub(super) owner: Owner,
    pub(super) kind: Kind,
    pub(super) peer: Peer,
    pub(super) buffer: Option<Buffer>,
}

struct Cell {
    id: Id,
    operation: Option<Operation>,
    result: Option<Result<u64>>,
}

#[derive(Default)]
pub(super) struct Operations {
    cells: Vec<Cell>,
    free: Vec<Id>,
    /// Random, so that another device's ticket is not taken for one of this device's.
    first_stamp: u64,
    pub(super) running: usize,
    pub(super) running_rma: usize,
    pub(super) running_in_scope: usize,
    pub(super) scope_failure: Option<Error>,
    tickets: usize,
    /// Something that a `try_` call may be waiting for has ended since the device was last armed.
    pub(super) has_news: bool,
    running_limit: usize,
    ticket_limit: usize,
}

const STAMP: u64 = 1 << 32;

fn index(id: Id) -> usize {
    (id % STAMP) as usize
}

impl Operations {
    pub(super) fn new((running_limit, ticket_limit): (usize, usize)) -> Result<Self> {
        let mut operations = Self::default();
        operations.first_stamp = u64::from_ne_bytes(random()?) / STAMP * STAMP;
        (operations.running_limit, operations.ticket_limit) = (running_limit, ticket_limit);
        Ok(operations)
    }

    pub(super) fn has_room_for(&self, owner: Owner) -> bool {
        self.running < self.running_limit
            && (owner != Owner::Ticket || self.tickets < self.ticket_limit)
    }

    /// The id that [`begin`](Self::begin) will return.
    #[inline]
    pub(super) fn next_id(&self) -> Id {
        self.free.last().copied().unwrap_or(self.first_stamp + self.cells.len() as u64)
    }

    pub(super) fn begin(&mut self, operation: Operation) -> Id {
        let id = self.next_id();
        self.running += 1;
        self.running_rma += usize::from(operation.kind.is_rma());
        self.running_in_scope += usize::from(operation.owner == Owner::Scope);
        self.tickets += usize::from(operation.owner == Owner::Ticket);
        let cell = Cell { id, operation: Some(operation), result: None };
        match self.free.pop() {
            Some(_) => self.cells[index(id)] = cell,
            None => self.cells.push(cell),
        }
        id
    }

    /// The operation, unless its result has been claimed.
    pub(super) fn get(&self, id: Id) -> Option<&Operation> {
        self.cells.get(index(id)).filter(|cell| cell.id == id)?.operation.as_ref()
    }

    pub(super) fn is_running(&self, id: Id) -> bool {
        self.get(id).is_some() && self.cells[index(id)].result.is_none()
    }

    /// Ends a running operation.
    pub(super) fn end(&mut self, id: Id, result: Result<u64>) {
        let Operation { owner, kind, .. } = *self.get(id).expect("a running operation");
        self.cells[index(id)].result = Some(result);
        self.running -= 1;
        self.running_rma -= usize::from(kind.is_rma());
        match owner {
            Owner::Ticket => self.has_news = true,
            Owner::Device => {}
            Owner::Scope => {
                self.running_in_scope -= 1;
                let failure = self.claim(id).0.err();
                self.scope_failure = self.scope_failure.take().or(failure);
            }
            Owner::Nobody => {
                self.has_news = true;
                drop(self.claim(id));
            }
        }
    }

    /// Takes the result and the buffer of an operation that has ended.
    pub(super) fn claim(&mut self, id: Id) -> (Result<u64>, Option<Buffer>) {
        let cell = &mut self.cells[index(id)];
        let ended = cell.result.take().zip(cell.operation.take());
        let (result, operation) = ended.expect("an operation that has ended");
        self.tickets -= usize::from(operation.owner == Owner::Ticket);
        self.free.push(id.wrapping_add(STAMP));
        (result, operation.buffer)
    }

    /// Leaves a running operation, which owns its memory, to end unobserved.
    pub(super) fn disown(&mut self, id: Id) {
        let operation = self.cells[index(id)].operation.as_mut().expect("a running operation");
        let owner = mem::replace(&mut operation.owner, Owner::Nobody);
        self.running_in_scope -= usize::from(owner == Owner::Scope);
    }

    pub(super) fn running_where(&self, wanted: impl Fn(&Operation) -> bool) -> Vec<Id> {
        let running = self.cells.iter().filter(|cell| cell.result.is_none());
        running
            .filter(|cell| cell.operation.as_ref().is_some_and(&wanted))
            .map(|cell| cell.id)
            .collect()
    }
}

impl Drop for Operations {
    /// The engine may outlive this table, and go on with what is running.
    fn drop(&mut self) {
        for cell in self.cells.iter_mut().filter(|cell| cell.result.is_none()) {
            mem::forget(cell.operation.take());
        }
    }
}
