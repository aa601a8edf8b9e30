//! The files that a process shares with its neighbours, and the quick way to get them.

use std::os::fd::OwnedFd;

use super::Contact;
use super::directory::{self, Info};
use crate::sys::mapping::open_of_process;

pub(super) struct Files<Fd> {
    pub(super) queues: Fd,
    pub(super) arena: Option<[Fd; 2]>,
    pub(super) heap: Option<Fd>,
}

impl<Fd> Files<Fd> {
    /// In the order in which they travel. The number of them tells which they are.
    pub(super) fn into_list(self) -> Vec<Fd> {
        [self.queues].into_iter().chain(self.arena.into_iter().flatten()).chain(self.heap).collect()
    }

    pub(super) fn from_list(list: Vec<Fd>) -> Option<Self> {
        let (has_arena, mut list) = (list.len() > 2, list.into_iter());
        let queues = list.next()?;
        let arena = if has_arena { Some([list.next()?, list.next()?]) } else { None };
        Some(Self { queues, arena, heap: list.next() })
    }
}

impl Files<OwnedFd> {
    /// Opens them through `/proc`, which takes no help from their owner. That works for a process of
    /// the same user and version, in the same pid and user namespaces, if the cookie is its own.
    pub(super) fn find(contact: Contact) -> Option<Self> {
        let name = contact.name;
        let queues = open_of_process(name.pid(), name.fd_of_queues(), &directory::file_name())?;
        let info = Info::read(&queues).filter(|info| info.contact == contact)?;
        let mut list = vec![queues];
        for fd in info.other_files.iter().map(|fd| fd.get()).filter(|&fd| fd >= 0) {
            list.push(open_of_process(name.pid(), fd, "bytelane-")?);
        }
        Self::from_list(list)
    }
}
