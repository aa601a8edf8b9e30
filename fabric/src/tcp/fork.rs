//! Keeps the providers' sockets from child processes. Peers learn of this process's death when those
//! close, so a child that held them would make it look stopped for ever.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::sync::Once;

use antidote::{Mutex, MutexGuard};

use super::socket::{self, Socket};
use crate::socket_name;

/// How many times each is in use.
pub(super) struct Addresses(BTreeMap<SocketAddr, usize>);

static IN_USE: Mutex<Addresses> = Mutex::new(Addresses(BTreeMap::new()));

thread_local! {
    /// It has no destructor, so that even a thread that is ending can fork.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Addresses>>>> =
        const { Cell::new(None) };
}

pub(super) fn in_use() -> MutexGuard<'static, Addresses> {
    IN_USE.lock()
}

impl Addresses {
    /// Whether it listens for an endpoint, was accepted by one, or leads to a peer's.
    pub fn own(&self, socket: &Socket) -> bool {
        [Some(socket.near), socket.peer].iter().flatten().any(|end| self.0.contains_key(end))
    }
}

/// Where an endpoint listens, this process's or a peer's. While this exists, its sockets are surveyed,
/// and closed in a forked child.
#[derive(Debug)]
pub struct Address(SocketAddr);

impl Address {
    /// None unless the endpoint's `name` is an IP address and a port.
    pub fn of(name: &[u8]) -> Option<Self> {
        static HANDLERS: Once = Once::new();
        let address = socket_name::parse(name)?;
        // SAFETY: the handlers do not unwind, and the C library forgets them if this one is unloaded.
        HANDLERS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
        });
        *in_use().0.entry(address).or_default() += 1;
        Some(Self(address))
    }

    /// The IP address and the port.
    pub fn get(&self) -> SocketAddr {
        self.0
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        let counts = &mut in_use().0;
        if let Some(count @ 2..) = counts.remove(&self.0) {
            counts.insert(self.0, count - 1);
        }
    }
}

extern "C" fn before() {
    FORKING.set(Some(ManuallyDrop::new(in_use())));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let in_use = FORKING.take().map(ManuallyDrop::into_inner);
    if let Some(in_use) = in_use.filter(|in_use| !in_use.0.is_empty()) {
        // SAFETY: a child has one thread.
        socket::each(|socket| _ = in_use.own(&socket).then(|| unsafe { socket.replace() }));
    }
}
