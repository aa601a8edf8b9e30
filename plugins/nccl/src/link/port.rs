//! One engine on a device's NICs, which NCCL's threads share.

use std::io::{self, Write};
use std::{process, thread};

use antidote::{Mutex, MutexGuard};
use bytelane::modex::{Cookie, ProcessName};
use bytelane::raw::Engine;
use bytelane::{Address, Settings};
use bytelane_fabric::platform::Demands;
use zerocopy::FromBytes;

use super::dispatcher::Dispatcher;
use super::region::Regions;
use crate::error::{Error, Result};

pub(crate) struct Port {
    dispatcher: Mutex<Dispatcher>,
    pub(super) regions: Regions,
    pub(super) engine: Engine,
}

impl Port {
    pub(crate) fn open(settings: Settings, demands: Demands) -> Result<Self> {
        let random = Cookie::random()
            .map_err(|error| Error::System(format!("cannot draw a name: {error}")))?;
        let (job, _) = u64::read_from_prefix(random.as_bytes()).expect("a cookie is longer");
        let name = ProcessName { job, rank: process::id() };
        let engine = Engine::builder(name, settings).demands(demands).start()?;
        // NCCL's GPU may be polling the buffer, and only the NIC's writes keep the order.
        let longest_copy = if engine.orders_writes() { 0 } else { engine.settings().eager_limit() };
        let dispatcher = Mutex::new(Dispatcher::new(&engine, longest_copy)?);
        Ok(Self { dispatcher, regions: Regions::default(), engine })
    }

    pub(crate) fn orders_writes(&self) -> bool {
        self.engine.orders_writes()
    }

    pub(crate) fn is_at(&self, address: &Address) -> bool {
        address.device().process == self.engine.record().name
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Dispatcher> {
        self.dispatcher.lock()
    }

    /// Unless another thread is at it.
    pub(crate) fn try_poll(&self) {
        _ = self.dispatcher.try_lock().map(|mut dispatcher| dispatcher.poll());
    }

    /// For what the engine ends by itself, at the latest when it gives a peer up for lost.
    pub(super) fn poll_until(&self, is_done: impl Fn(&Dispatcher) -> bool) {
        while !is_done(&self.lock()) {
            self.lock().poll();
            thread::yield_now();
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        if self.engine.settings().report() {
            for report in self.engine.report() {
                let line = report.line(report.host.as_deref().unwrap_or("unknown host"));
                // In one write, so that ranks' lines do not mix.
                _ = io::stderr().write_all((line + "\n").as_bytes());
            }
        }
    }
}
