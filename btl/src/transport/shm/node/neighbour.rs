//! Another process of this node, as all of this process's devices know it.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use antidote::Mutex;
use rustix::param::page_size;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::directory::{Directory, Info};
use super::files::Files;
use super::socket::SocketName;
use crate::memory::{arena, heap};
use crate::sys::mapping::Mapping;
use crate::sys::{FileHandle, Shared};
use crate::transport::shm::cma::{Cma, Direction, Probe};
use crate::transport::shm::segment::Segment;
use crate::{Error, Result};

/// All that it takes to reach a process.
#[derive(Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(in super::super) struct Contact {
    pub(in super::super) name: SocketName,
    pub(in super::super) cookie: [u8; 16],
}

/// A neighbour's files. None of them takes a descriptor here.
pub(in super::super) struct Memory {
    directory: Shared<Directory>,
    pub(in super::super) queues: FileHandle,
    pub(in super::super) arena: Option<Arc<arena::Handle>>,
    pub(in super::super) heap: Option<Arc<heap::Handle>>,
    pub(in super::super) cma: Cma,
}

impl Memory {
    /// `pid` is the neighbour's as this process sees it, unless single copies are off.
    fn new(files: Files<OwnedFd>, pid: Option<libc::pid_t>) -> Result<Self> {
        let len = page_size() + size_of::<Directory>();
        let (first_page, directory) =
            Mapping::checked(&files.queues, 0..len)?.split_at(page_size());
        let info = Info::read(&files.queues).expect("the first page holds it");
        let probe = Probe { address: info.probe_address.get(), value: info.probe_value.get() };
        let mut cma = match pid {
            Some(pid) => Cma::probe(pid, probe),
            None => Cma::unavailable("the single_copy setting is off"),
        };
        // Valgrind would miss the kernel's writes, and take those bytes for uninitialised.
        if info.is_under_valgrind != 0 {
            cma.forbid(Direction::Write, "the peer runs under valgrind");
        }
        Ok(Self {
            directory: Shared::new(directory),
            queues: FileHandle::of_first_page(first_page),
            arena: files.arena.map(arena::Handle::new).transpose()?.map(Arc::new),
            heap: files.heap.map(heap::Handle::new).transpose()?.map(Arc::new),
            cma,
        })
    }
}

/// How a neighbour's process, or its engine, has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in super::super) enum Fate {
    Left,
    Ended,
}

pub(in super::super) struct Neighbour {
    pub(in super::super) contact: Contact,
    single_copy: bool,
    /// Once this is set, it has stopped writing rings and copying memory. All else relies on that.
    fate: OnceLock<Fate>,
    /// Some device uses it. Relaxed: it only says how often to look for it.
    is_linked: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    memory: Option<Arc<Memory>>,
    /// By device.
    segments: BTreeMap<u16, Shared<Segment>>,
    /// By device that had to be asked for: why that failed, if it has.
    calls: BTreeMap<u16, Option<Error>>,
}

/// A mapped segment, and its owner's files.
pub(in super::super) type Opened = (Shared<Segment>, Arc<Memory>);

impl Neighbour {
    pub(super) fn new(contact: Contact, single_copy: bool) -> Self {
        let (fate, is_linked, state) = Default::default();
        Self { contact, single_copy, fate, is_linked, state: Mutex::new(state) }
    }

    pub(in super::super) fn fate(&self) -> Option<Fate> {
        self.fate.get().copied()
    }

    /// Lets go of its files, whose memory would otherwise outlast it.
    pub(super) fn mark_gone(&self) {
        let mut state = self.state.lock();
        let has_left = std::mem::take(&mut *state).memory.is_some_and(|it| it.directory.has_left());
        _ = self.fate.set(if has_left { Fate::Left } else { Fate::Ended });
    }

    pub(super) fn is_linked(&self) -> bool {
        self.is_linked.load(Ordering::Relaxed)
    }

    pub(super) fn mark_linked(&self) {
        self.is_linked.store(true, Ordering::Relaxed);
    }

    pub(super) fn memory(&self) -> Option<Arc<Memory>> {
        self.state.lock().memory.clone()
    }

    /// Maps a device's segment, if that can be done without the neighbour's help.
    pub(in super::super) fn map(&self, device: u16) -> Result<Option<Opened>> {
        let State { memory, segments, calls } = &mut *self.state.lock();
        if let Some(Some(error)) = calls.get(&device) {
            return Err(error.clone());
        }
        if memory.is_none()
            && calls.is_empty()
            && let Some(files) = Files::find(self.contact)
        {
            let pid = self.single_copy.then_some(self.contact.name.pid());
            *memory = Some(Memory::new(files, pid)?.into());
        }
        let Some(memory) = memory else { return Ok(None) };
        if device == 0 {
            return Ok(Some((memory.directory.part(|it| &it.first_segment), memory.clone())));
        }
        if !segments.contains_key(&device)
            && let Some(offset) = memory.directory.offset_of(device)
        {
            segments.insert(device, Shared::new(memory.queues.map(offset, size_of::<Segment>())?));
        }
        Ok(segments.get(&device).map(|segment| (segment.clone(), memory.clone())))
    }

    /// True if `device` had not been asked for yet.
    pub(super) fn mark_called(&self, device: u16) -> bool {
        let calls = &mut self.state.lock().calls;
        !calls.contains_key(&device) && calls.insert(device, None).is_none()
    }

    pub(super) fn take_files(&self, files: Files<OwnedFd>, pid: libc::pid_t) -> Result<()> {
        let memory = Memory::new(files, self.single_copy.then_some(pid))?;
        let mut state = self.state.lock();
        if self.fate().is_none() {
            state.memory.get_or_insert(memory.into());
        }
        Ok(())
    }

    pub(super) fn fail_call(&self, device: u16, error: Error) {
        self.state.lock().calls.insert(device, Some(error));
    }
}
