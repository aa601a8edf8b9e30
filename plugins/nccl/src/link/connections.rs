//! Listeners and connections, as NCCL holds them. Any thread may use one, and no call waits for
//! the peer's program.

use std::sync::Arc;

use bytelane::Address;

use super::dispatcher::Dispatcher;
use super::memory::{Buffer, Memory};
use super::port::Port;
use super::receiving::ReceiverId;
use super::region::{Kind, Region};
use super::requests::{MAX_GROUP, Sizes, Slot};
use super::sending::SenderId;
use super::wire::{Handle, MAX_MESSAGE};
use crate::error::{Error, Result};

/// Any number of connections may come to it. Those that it has accepted outlive it.
pub(crate) struct Listener {
    port: Arc<Port>,
    id: u64,
}

impl Listener {
    pub(crate) fn open(port: Arc<Port>) -> Result<(Self, Handle)> {
        let address = Address::new(port.engine.record(), 0)?;
        let id = port.lock().receivers.listen();
        Ok((Self { port, id }, Handle::new(&address, id)))
    }

    pub(crate) fn accept(&self) -> Option<Connection> {
        let mut dispatcher = self.port.lock();
        dispatcher.poll();
        let end = End::Receiving(dispatcher.receivers.accept(self.id)?);
        Some(Connection { port: self.port.clone(), end })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let Dispatcher { device, receivers, .. } = &mut *self.port.lock();
        receivers.stop_listening(device, self.id);
    }
}

/// One end of a connection. Dropping it fails the other end's unfinished requests.
pub(crate) struct Connection {
    port: Arc<Port>,
    end: End,
}

#[derive(Clone, Copy)]
enum End {
    Sending(SenderId),
    Receiving(ReceiverId),
}

impl Connection {
    /// The sending end, or None if the call must be repeated.
    pub(crate) fn open(port: &Arc<Port>, handle: &Handle) -> Result<Option<Self>> {
        let mut dispatcher = port.lock();
        dispatcher.poll();
        let Dispatcher { device, senders, .. } = &mut *dispatcher;
        let peer = device.connect(&handle.address()?)?;
        let id = senders.open(device, peer, handle.listener.get())?;
        Ok(id.map(|id| Self { port: port.clone(), end: End::Sending(id) }))
    }

    /// # Safety
    /// `bytes` must be of that kind, and stay valid until the result is dropped. While a request
    /// uses a part, nothing else may write that, nor read it if the request does.
    pub(crate) unsafe fn register(&self, bytes: *mut [u8], kind: Kind<'_>) -> Result<Memory> {
        let is_for_receiving = matches!(self.end, End::Receiving(_));
        // SAFETY: the caller's promise.
        unsafe { Region::share(&self.port, (bytes, kind), is_for_receiving) }.map(Memory::new)
    }

    /// Only an empty buffer may lack its memory.
    pub(crate) fn buffer(
        &self,
        memory: Option<&Memory>,
        address: usize,
        len: usize,
    ) -> Result<Buffer> {
        match memory {
            _ if len == 0 => Ok(Buffer::EMPTY),
            Some(memory) => memory.buffer(&self.port, address, len),
            None => Err(Error::Misuse("a buffer was not registered".into())),
        }
    }

    /// None if too many are in flight.
    pub(crate) fn send(&self, buffer: Buffer, tag: i32) -> Result<Option<Slot>> {
        let End::Sending(id) = self.end else { return Err(wrong_end("send")) };
        if buffer.len > MAX_MESSAGE {
            let len = buffer.len;
            return Err(Error::Misuse(format!("a send of {len} bytes exceeds {MAX_MESSAGE}")));
        }
        Ok(self.post(|all| all.senders.post(&mut all.device, id, (buffer, tag))))
    }

    /// One send fills each of the buffers, by its tag. None if too many are in flight.
    pub(crate) fn receive(&self, parts: &[(Buffer, i32)]) -> Result<Option<Slot>> {
        let End::Receiving(id) = self.end else { return Err(wrong_end("receive")) };
        debug_assert!((1..=MAX_GROUP).contains(&parts.len()));
        Ok(self.post(|all| all.receivers.post(&mut all.device, id, parts)))
    }

    fn post(&self, post: impl FnOnce(&mut Dispatcher) -> Option<Slot>) -> Option<Slot> {
        let mut dispatcher = self.port.lock();
        // NCCL tests a request soon after posting it, and that polls.
        post(&mut dispatcher).or_else(|| {
            dispatcher.poll();
            None
        })
    }

    /// None while the request is under way. Its slot is free once this gives anything else.
    pub(crate) fn test(&self, slot: Slot) -> Result<Option<Sizes>> {
        let collect = |dispatcher: &mut Dispatcher| match self.end {
            End::Sending(id) => dispatcher.senders.collect(id, slot),
            End::Receiving(id) => dispatcher.receivers.collect(id, slot),
        };
        let mut dispatcher = self.port.lock();
        if let Some(sizes) = collect(&mut dispatcher)? {
            return Ok(Some(sizes));
        }
        dispatcher.poll();
        collect(&mut dispatcher)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut dispatcher = self.port.lock();
        let Dispatcher { device, senders, receivers } = &mut *dispatcher;
        match self.end {
            End::Receiving(id) => receivers.close(device, id),
            End::Sending(id) => {
                senders.hang_up(device, id);
                drop(dispatcher);
                self.port.poll_until(|dispatcher| dispatcher.senders.is_idle(id));
                self.port.lock().senders.remove(id);
            }
        }
    }
}

fn wrong_end(action: &str) -> Error {
    Error::Misuse(format!("this end of a connection cannot {action}"))
}
