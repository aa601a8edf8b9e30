//! Connections between the ranks of a job, and memory for them.

use std::os::fd::{AsFd, AsRawFd};
use std::ptr::slice_from_raw_parts_mut;
use std::rc::Rc;

use bytelane_cuda::{Buffer, Context, DmaBuf, Kind};
use bytelane_tests::Rank;

use crate::abi::{GPU, HOST, Net, Object, Part, until};

/// Where memory is, and how it is registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Host,
    Gpu,
    DmaBuf,
}

/// A rank's two connections, which close when this is dropped.
pub struct Ring<'a> {
    net: &'a Net,
    pub to_next: Object,
    pub from_last: Object,
    pub sources: Place,
    pub targets: Place,
}

impl<'a> Ring<'a> {
    /// Connects to the next rank and accepts the one before, in that order. `name` must be new.
    pub fn join(rank: &Rank, net: &'a Net, name: &str) -> Self {
        let (listener, handle) = net.listen(0).unwrap();
        rank.publish(name, &handle);
        let mut next = rank.fetch(name, (rank.index + 1) % rank.count).try_into().unwrap();
        let to_next = until(|| net.connect(0, &mut next).unwrap());
        let from_last = until(|| net.accept(listener).unwrap());
        net.close_listener(listener);
        Self { net, to_next, from_last, sources: Place::Host, targets: Place::Host }
    }

    /// Registered bytes that depend on `seed`.
    pub fn outgoing(&self, len: usize, seed: usize) -> Memory<'_> {
        Memory::new(self.net, self.to_next, self.sources, &pattern(len, seed))
    }

    /// Registered zeros.
    pub fn incoming(&self, len: usize) -> Memory<'_> {
        Memory::new(self.net, self.from_last, self.targets, &vec![0; len])
    }

    #[track_caller]
    pub fn send(&self, part: Part) -> Object {
        self.net.send(self.to_next, part).unwrap().expect("there is room for the request")
    }

    #[track_caller]
    pub fn receive(&self, parts: &[Part]) -> Object {
        self.net.receive(self.from_last, parts).unwrap().expect("there is room for the request")
    }
}

impl Drop for Ring<'_> {
    fn drop(&mut self) {
        self.net.close_send(self.to_next);
        self.net.close_receive(self.from_last);
    }
}

/// It has no zeros, and differs from itself when shifted.
fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let period = Vec::from_iter((0..251).map(|at| ((at + seed * 7) % 251 + 1) as u8));
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

/// It is deregistered when this is dropped, and freed with its last registration.
pub struct Memory<'a> {
    net: &'a Net,
    comm: Object,
    place: Place,
    buffer: Rc<Buffer>,
    handle: Object,
}

impl<'a> Memory<'a> {
    fn new(net: &'a Net, comm: Object, place: Place, contents: &[u8]) -> Self {
        let buffer = match place {
            Place::Host => Buffer::host(contents.len()),
            _ => Buffer::new(Context::open(0).unwrap(), Kind::Device, contents.len()),
        };
        let mut buffer = buffer.unwrap();
        buffer.write(0, contents).unwrap();
        Self::register(net, comm, place, Rc::new(buffer))
    }

    /// The same bytes, registered for a connection once more.
    pub fn again(&self, comm: Object) -> Self {
        Self::register(self.net, comm, self.place, self.buffer.clone())
    }

    fn register(net: &'a Net, comm: Object, place: Place, buffer: Rc<Buffer>) -> Self {
        let bytes = slice_from_raw_parts_mut(buffer.as_ptr(), buffer.len());
        let handle = match place {
            Place::Host => net.register(comm, bytes, HOST),
            Place::Gpu => net.register(comm, bytes, GPU),
            Place::DmaBuf => {
                let file = DmaBuf::export(buffer.as_ptr(), buffer.len()).unwrap();
                net.register_dma_buf(comm, bytes, file.offset() as u64, file.as_fd().as_raw_fd())
            }
        };
        Self { net, comm, place, buffer, handle: handle.unwrap() }
    }

    pub fn tagged(&self, tag: i32) -> Part {
        Part { start: self.buffer.as_ptr(), len: self.buffer.len(), tag, memory: self.handle }
    }

    pub fn all(&self) -> Part {
        self.tagged(0)
    }

    /// Whether it holds what [`Ring::outgoing`] gives, and then zeros.
    pub fn holds(&self, len: usize, seed: usize) -> bool {
        let mut expected = pattern(len, seed);
        expected.resize(self.buffer.len(), 0);
        self.buffer.to_vec().unwrap() == expected
    }
}

impl Drop for Memory<'_> {
    fn drop(&mut self) {
        self.net.deregister(self.comm, self.handle);
    }
}
