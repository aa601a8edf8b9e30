//! The wire-up within a node. It is the process's, and all its devices share it.
//!
//! A process keeps its devices' segments in one file, behind a [`directory`]. A [`neighbour`] opens
//! that file through `/proc` ([`files`]), maps it and closes it. Where that is not allowed, or a
//! device has yet to open, it [`calls`] the process's [`listener`]. Either way no descriptor stays
//! open for it, so the [`monitor`] looks for its socket to learn whether it has gone.

mod calls;
mod directory;
mod files;
mod listener;
mod mail;
#[cfg(test)]
mod malformed;
mod monitor;
mod neighbour;
mod packet;
mod socket;

use std::collections::HashMap;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};

use antidote::Mutex;
use bytelane_modex::Cookie;
use zerocopy::IntoBytes;

pub(crate) use self::calls::Calls;
use self::directory::{Directory, Info};
use self::files::Files;
pub(crate) use self::listener::Listener;
pub(crate) use self::mail::Mail;
pub(crate) use self::monitor::Monitor;
pub(super) use self::neighbour::{Contact, Fate, Memory, Neighbour, Opened};
use self::socket::Sender;
pub(super) use self::socket::SocketName;
pub(crate) use self::socket::{WakeSocket, network_namespace_of};
use super::segment::Segment;
use super::{cma, numa};
use crate::base::error::Doing;
use crate::memory::arena::{self, Arena};
use crate::memory::heap;
use crate::memory::space::Space;
use crate::sys::fork::Uninherited;
use crate::sys::{Doorbell, Shareable, Shared, host_name, mapping, random, valgrind};
use crate::{DeviceName, Result};

/// Up to so many neighbours are looked for often, and up to so many in use are told when this process
/// leaves.
const FEW: usize = 32;

pub(crate) struct Node {
    contact: Contact,
    pub(super) host: String,
    /// While it is open, this process counts as alive. None only as it is dropped.
    mailbox: Option<Uninherited>,
    sender: Sender,
    queues: Space,
    directory: Shared<Directory>,
    arena: Option<Arc<Arena>>,
    /// For this process's own views of that.
    pub(super) own_arena: Option<Arc<arena::Handle>>,
    heap: Option<OwnedFd>,
    _probe: Box<u64>,
    single_copy: bool,
    neighbours: Mutex<HashMap<Contact, Arc<Neighbour>>>,
    /// Devices that the service thread has yet to ask for.
    wanted: Mutex<Vec<(Arc<Neighbour>, DeviceName)>>,
    /// Rung when that thread has a first neighbour to look for, or a call to make.
    service: Arc<Doorbell>,
    has_neighbours: OnceLock<()>,
}

impl Node {
    pub(crate) fn new(
        cookie: Cookie,
        arena: Option<Arc<Arena>>,
        single_copy: bool,
        service: Arc<Doorbell>,
    ) -> Result<Self> {
        if single_copy {
            cma::admit_siblings();
        }
        let queues = Space::new(mapping::create_file(&directory::file_name())?);
        let contact = Contact { name: SocketName::new(&queues)?, cookie: *cookie.as_bytes() };
        // The page for the `Info`.
        queues.take(1)?;
        let probe = Box::new(u64::from_ne_bytes(random()?));
        let (probe_address, probe_value) = ((&raw const *probe as u64).into(), (*probe).into());
        let own_arena = arena.as_ref().map(|it| arena::Handle::new(it.files())).transpose()?;
        let node = Self {
            contact,
            host: host_name(),
            mailbox: Some(contact.name.bind(None).doing("listen for local peers")?),
            sender: Sender::new()?,
            directory: take(&queues)?.1,
            queues,
            own_arena: own_arena.map(Arc::new),
            arena,
            heap: heap::find_file(),
            _probe: probe,
            single_copy,
            neighbours: Mutex::new(HashMap::new()),
            wanted: Mutex::new(Vec::new()),
            service,
            has_neighbours: OnceLock::new(),
        };
        let files = node.files().into_list();
        let info = Info {
            contact,
            probe_address,
            probe_value,
            other_files: [1, 2, 3].map(|at| files.get(at).map_or(-1, AsRawFd::as_raw_fd).into()),
            is_under_valgrind: valgrind::is_watching().into(),
        };
        info.write(&node.queues)?;
        Ok(node)
    }

    pub(crate) fn address(&self) -> Vec<u8> {
        self.contact.name.as_bytes().to_vec()
    }

    pub(super) fn contact(&self) -> Contact {
        self.contact
    }

    fn files(&self) -> Files<BorrowedFd<'_>> {
        Files {
            queues: self.queues.as_fd(),
            arena: self.arena.as_ref().map(|arena| arena.files()),
            heap: self.heap.as_ref().map(AsFd::as_fd),
        }
    }

    pub(crate) fn wake_socket(&self, device: u16) -> Result<WakeSocket> {
        WakeSocket::new(self.contact.name, device)
    }

    /// A fresh segment or ring, near the calling thread, and where it lies in the file.
    pub(super) fn take<T: Shareable>(&self) -> Result<(Range<usize>, Shared<T>)> {
        take(&self.queues)
    }

    pub(super) fn give_back(&self, range: Range<usize>) {
        self.queues.give_back(range);
    }

    /// A device's segment, and the offset to [`list`](Self::list) if it has one of its own.
    pub(super) fn segment(&self, device: u16) -> Result<(Option<usize>, Shared<Segment>)> {
        match device {
            0 => Ok((None, self.directory.part(|directory| &directory.first_segment))),
            _ => self.take().map(|(range, segment)| (Some(range.start), segment)),
        }
    }

    /// Lets neighbours find a device's segment.
    pub(crate) fn list(&self, device: u16, offset: usize) {
        self.directory.list(device, offset);
    }

    /// Whether a process is on this node, and alive.
    pub(super) fn finds(&self, name: SocketName) -> bool {
        self.sender.finds(name)
    }

    pub(super) fn neighbour(&self, contact: Contact) -> Arc<Neighbour> {
        if self.has_neighbours.set(()).is_ok() {
            self.service.ring();
        }
        let new = || Arc::new(Neighbour::new(contact, self.single_copy));
        self.neighbours.lock().entry(contact).or_insert_with(new).clone()
    }

    /// Maps a device that is about to be used. None if its process has gone, or has to be asked: then
    /// the service thread visits every device when there is news. For a reply, the [`Monitor`] will do
    /// to find that it has gone.
    pub(super) fn open(
        &self,
        neighbour: &Arc<Neighbour>,
        device: DeviceName,
        is_reply: bool,
    ) -> Result<Option<Opened>> {
        let is_known = neighbour.memory().is_some();
        let opened = neighbour.map(device.index);
        neighbour.mark_linked();
        // Afterwards, since the files of an engine that has ended may have made way for others.
        if neighbour.fate().is_some() || (!(is_known && is_reply) && self.is_gone(neighbour)) {
            return Ok(None);
        }
        if matches!(opened, Ok(None)) && neighbour.mark_called(device.index) {
            self.wanted.lock().push((neighbour.clone(), device));
            self.service.ring();
        }
        opened
    }

    /// Looks now. The [`Monitor`] tells the other devices.
    pub(super) fn is_gone(&self, neighbour: &Neighbour) -> bool {
        if neighbour.fate().is_none() && !self.finds(neighbour.contact.name) {
            neighbour.mark_gone();
        }
        neighbour.fate().is_some()
    }

    /// Makes a neighbour's device's [`WakeSocket`] readable. False if this process is out of files.
    #[cold]
    pub(super) fn wake(&self, name: SocketName, device: u16) -> bool {
        self.sender.send(name, Some(device), &[])
    }

    /// Says that what follows is no crash.
    pub(crate) fn mark_left(&self) {
        self.directory.mark_left();
    }
}

fn take<T: Shareable>(queues: &Space) -> Result<(Range<usize>, Shared<T>)> {
    let (range, mapping) = queues.take(size_of::<T>())?;
    numa::keep_local(&mapping);
    Ok((range, Shared::new(mapping)))
}

impl Drop for Node {
    fn drop(&mut self) {
        self.mailbox = None;
        let neighbours = self.neighbours.lock();
        let linked = Vec::from_iter(neighbours.values().filter(|it| it.is_linked()));
        if linked.len() <= FEW {
            linked.iter().for_each(|neighbour| self.post(neighbour.contact.name, Mail::Goodbye));
        }
    }
}
