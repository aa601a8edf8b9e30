//! Shows an engine to its rank's [`Monitor`], and gives that its socket and its way to other nodes.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};

use antidote::Mutex;
use bytelane_modex::Record;
use bytelane_status::{self as status, Flow, Monitor, Options, Queues, Ranks, Reply, Usage};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};

use super::courier::Courier;
use super::engine::Engine;
use super::process::Process;
use super::{report, service};
use crate::matching::Item;
use crate::messaging::Work;
use crate::sys::fork::Uninherited;
use crate::transport::fabric::SIDE_CHANNEL;
use crate::{Address, DeviceName};

/// What only the engine's user knows of the job. Any thread may call.
pub trait Program: Send + Sync {
    /// The record of one of the job's ranks.
    fn record(&self, rank: u32) -> Option<Record>;

    /// Whether it has called `MPI_Finalize`.
    fn is_finalizing(&self) -> bool {
        false
    }
}

pub(super) struct Monitoring {
    pub(super) monitor: Arc<Monitor>,
    /// Nothing if its name is taken.
    listener: Option<Uninherited>,
    /// The outer option is empty once the engine stops.
    courier: Mutex<Option<Option<Arc<Courier>>>>,
}

impl Engine {
    /// Lets `bytelane status` see this rank of a job of `size`, and starts any profile. The caller's is
    /// the main thread. Unless the job `describes_waits` to the monitor, only its traffic is seen.
    ///
    /// The monitor keeps `program` until it is [closed](Monitor::close), which must come before the
    /// engine's end.
    pub fn start_monitor(
        &self,
        size: u32,
        program: Box<dyn Program>,
        describes_waits: bool,
    ) -> &Arc<Monitor> {
        let process = self.process();
        let start = || {
            let (Record { name, host, .. }, settings) = (&process.record, &process.settings);
            let options = Options {
                stall_notice: process.stalls.limit(),
                profile: settings.profile().map(Into::into),
                report: settings.report(),
                is_opaque: !describes_waits,
            };
            let (view, doorbell) =
                (View { process: process.clone(), program }, process.doorbell.clone());
            let monitor = Monitor::start(
                (*name, size, host.clone()),
                options,
                Box::new(view),
                Box::new(move || doorbell.ring()),
            );
            let listener = Uninherited::new(|| status::listen(name.job, name.rank)).ok();
            Monitoring { monitor, listener, courier: Mutex::new(Some(None)) }
        };
        let monitoring = process.monitoring.get_or_init(start);
        monitoring.listener().inspect(|&listener| service::watch_status(&process.poller, listener));
        &monitoring.monitor
    }

    /// The monitor, once it has [started](Self::start_monitor).
    #[inline]
    pub fn monitor(&self) -> Option<&Arc<Monitor>> {
        Some(&self.process().monitoring.get()?.monitor)
    }
}

impl Monitoring {
    pub(super) fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    /// False if a caller must wait, as for a free file descriptor.
    pub(super) fn accept_callers(&self) -> bool {
        while let Some(listener) = self.listener() {
            match accept_with(listener, SocketFlags::CLOEXEC) {
                Ok(connection) => self.monitor.serve(connection),
                Err(error) => return error == Errno::AGAIN,
            }
        }
        true
    }

    /// None without a network.
    pub(super) fn courier(&self, process: &Process) -> Option<Arc<Courier>> {
        let (mut courier, network) = (self.courier.lock(), process.network.get()?);
        let courier = courier.as_mut()?;
        *courier = courier.take().or_else(|| Courier::start(network, self.monitor.clone()).ok());
        courier.clone()
    }

    pub(super) fn stop(&self) {
        self.courier.lock().take().flatten().inspect(|courier| courier.stop());
    }
}

struct View {
    process: Arc<Process>,
    program: Box<dyn Program>,
}

impl View {
    fn rank_of(&self, name: DeviceName) -> Option<u32> {
        (name.process.job == self.process.record.name.job).then_some(name.process.rank)
    }
}

impl status::Engine for View {
    fn queues(&self, suspects: &Ranks) -> Queues {
        let mut queues =
            Queues { has_threads: self.process.record.devices > 1, ..Queues::default() };
        for (_, worker) in self.process.workers() {
            let state = &mut *worker.visit();
            state.is_calm = false;
            state.progress_without_receiving();
            let (peers, requests) = (&state.messenger.peers, &state.messenger.requests);
            for (_, entry) in peers.iter() {
                let messages = (entry.traffic.sent.count, entry.traffic.received.count);
                let credit = (entry.grants.granted(), entry.allowance.granted());
                let is_suspect =
                    self.rank_of(entry.name).is_some_and(|rank| suspects.contains(rank));
                for (balance, (sent, received)) in
                    queues.balances.iter_mut().zip([messages, credit])
                {
                    queues.steps += sent + received;
                    *balance += if is_suspect { sent.wrapping_sub(received) as i64 } else { 0 };
                }
                queues.has_backlog |= entry.has_backlog();
            }
            queues.is_busy |= requests.has_completions()
                || !state.rma.gpu.is_idle()
                || !state.collections.is_empty()
                || requests
                    .operations()
                    .any(|(_, request)| matches!(request.work, Work::Transfer(..)));
            let matched = state.matcher.unexpected(None).into_iter().map(|message| (message, true));
            let plain = state.arrivals.iter().filter_map(|item| match *item {
                Item::Message(_, message) => Some((message, false)),
                _ => None,
            });
            for (message, is_matched) in matched.chain(plain) {
                // The library's own have negative tags, or the highest contexts.
                let is_programs = |it: &crate::raw::Status| {
                    it.envelope.tag >= 0 && it.envelope.context < u32::MAX - 1
                };
                if let Some(it) = state.matcher.status(message).filter(is_programs) {
                    let context = is_matched.then_some(it.envelope.context);
                    queues.add_unmatched(
                        self.rank_of(peers[it.peer].name),
                        context,
                        it.envelope.tag,
                        it.len as u64,
                    );
                }
            }
            worker.wake_socket.ring();
        }
        queues
    }

    fn is_finalizing(&self) -> bool {
        self.program.is_finalizing()
    }

    fn ask(&self, rank: u32, request: Vec<u8>) -> Reply {
        let (sender, reply) = mpsc::channel();
        let Some(courier) = self.process.monitoring.get().and_then(|it| it.courier(&self.process))
        else {
            // In a job on one node, a rank without a socket has gone.
            _ = self.process.network.get().is_none().then(|| sender.send(Err(status::State::Gone)));
            return reply;
        };
        let address = self.program.record(rank).and_then(|record| Address::new(&record, 0).ok());
        address.map_or(reply, |address| courier.ask(&address.with_index(SIDE_CHANNEL), request))
    }

    fn host_of(&self, rank: u32) -> Option<String> {
        Some(self.program.record(rank)?.host)
    }

    fn usage(&self) -> (Usage, Vec<Flow>) {
        let (mut usage, mut flows) = (Usage::default(), Vec::new());
        for (index, worker) in self.process.workers() {
            let state = &mut *worker.visit();
            state.usage.iter().for_each(|own| usage.add(own));
            let reports =
                report::of(DeviceName { process: self.process.record.name, index }, state);
            flows.extend(reports.into_iter().filter_map(|report| {
                let entry = &state.messenger.peers[state.messenger.peers.find(report.peer)?];
                let (traffic, path) =
                    (entry.traffic, format!("{}, {}", report.transport, report.details));
                let sent = traffic.sent.bytes + traffic.transfers.bytes - entry.fetched;
                Some(Flow {
                    rank: self.rank_of(report.peer)?,
                    sent,
                    fetched: entry.fetched,
                    fallbacks: traffic.fallbacks,
                    path,
                })
            }));
        }
        (usage, flows)
    }

    /// The launcher may have gone, so it is not asked for the hosts.
    fn report(&self) -> Vec<String> {
        let routes = self
            .process
            .report()
            .into_iter()
            .map(|it| it.line(it.host.as_deref().unwrap_or("host unknown")));
        routes.chain(self.process.counters().iter().map(ToString::to_string)).collect()
    }
}
