//! A thread that wakes futures when their device's file descriptor is readable, so any executor will do.

use std::cell::Cell;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::Waker;
use std::thread::JoinHandle;
use std::{mem, panic, ptr};

use antidote::{Condvar, Mutex};
use bytelane_modex::spawn_background;
use foldhash::HashMap;

use crate::base::error::{Doing, abort_on_panic};
use crate::sys::wait_readable;
use crate::transport::shm::WakeSocket;
use crate::{Result, raw};

pub(super) struct Reactor {
    shared: Arc<Shared>,
    socket: Arc<WakeSocket>,
    /// Saves taking the lock.
    may_have_wakers: Cell<bool>,
    thread: Cell<Option<JoinHandle<()>>>,
}

struct Shared {
    /// By their addresses, so that none is there twice. Nothing once it is to stop.
    wakers: Mutex<Option<HashMap<[usize; 2], Waker>>>,
    changed: Condvar,
}

impl Shared {
    /// False if it is to stop.
    fn await_waker(&self) -> bool {
        let mut wakers = self.wakers.lock();
        while wakers.as_ref().is_some_and(HashMap::is_empty) {
            wakers = self.changed.wait(wakers);
        }
        wakers.is_some()
    }

    fn wake_all(&self) {
        let wakers = self.wakers.lock().as_mut().map(mem::take);
        // The caller may have lent its memory to a transfer.
        abort_on_panic(|| wakers.into_iter().flat_map(HashMap::into_values).for_each(Waker::wake));
    }
}

impl Reactor {
    pub(super) fn new(device: &raw::Device) -> Result<Self> {
        let file = device.as_fd().try_clone_to_owned().doing("watch a device")?;
        let shared = Arc::new(Shared {
            wakers: Mutex::new(Some(HashMap::default())),
            changed: Condvar::new(),
        });
        let theirs = shared.clone();
        let watch = move || {
            while theirs.await_waker() {
                wait_readable(&file, None);
                theirs.wake_all();
            }
        };
        let thread = Some(spawn_background("bytelane-wake", watch).doing("start a thread")?).into();
        Ok(Self { shared, socket: device.wake_socket(), may_have_wakers: false.into(), thread })
    }

    /// The device must be armed.
    pub(super) fn register(&self, waker: &Waker) {
        if let Some(wakers) = &mut *self.shared.wakers.lock() {
            let addresses = [waker.data().addr(), ptr::from_ref(waker.vtable()).addr()];
            wakers.entry(addresses).or_insert_with(|| waker.clone());
        }
        self.may_have_wakers.set(true);
        self.shared.changed.notify_one();
    }

    #[inline]
    pub(super) fn may_have_wakers(&self) -> bool {
        self.may_have_wakers.get()
    }

    #[inline]
    pub(super) fn wake_all(&self) {
        if self.may_have_wakers.take() {
            self.shared.wake_all();
        }
    }

    pub(super) fn stop(&self) {
        self.shared.wakers.lock().take();
        self.shared.changed.notify_one();
        self.socket.ring();
        if let Some(Err(failure)) = self.thread.take().map(JoinHandle::join) {
            panic::resume_unwind(failure);
        }
    }
}
