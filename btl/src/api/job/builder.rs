//! The choices that are made before joining.

use std::sync::{Arc, Once};

use bytelane_modex::{InProcess, Launcher};

use super::{Job, Roster};
use crate::base::print_line;
use crate::raw::{Engine, default_devices};
use crate::settings::Source;
use crate::transport::Driver;
use crate::{Error, Result, Settings};

/// Each rank of an in-process job takes a thread and a dozen file descriptors.
const MAX_IN_PROCESS: u32 = 1024;

/// Describes how to join a [`Job`].
///
/// ```
/// let job = bytelane::Job::builder().devices(4).set("eager_limit", "16k").join()?;
/// std::thread::scope(|threads| {
///     for index in 0..4 {
///         let mut device = job.device(index)?;
///         threads.spawn(move || device.barrier());
///     }
///     Ok::<(), bytelane::Error>(())
/// })?;
/// # Ok::<(), bytelane::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use = "nothing happens until the job is joined"]
pub struct JobBuilder {
    threads: bool,
    least_devices: u16,
    settings: Vec<(String, String)>,
    drivers: Vec<Arc<dyn Driver>>,
}

impl JobBuilder {
    /// Gives the rank a device for each core of its share: its binding if it is bound, and
    /// otherwise the allowed cores divided among the node's ranks. The `devices` setting overrides
    /// this.
    pub fn threads(self) -> Self {
        Self { threads: true, ..self }
    }

    /// Gives the rank at least this many devices, whatever the cores and the settings. The most is
    /// 128, and each opens when it is first used.
    pub fn devices(self, at_least: u16) -> Self {
        Self { least_devices: at_least, ..self }
    }

    /// Overrides one of the [`settings`](crate::settings::TABLE), and its `BYTELANE_*` variable.
    /// A bad name or value is reported on joining.
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Registers a transport. It is preferred to shared memory, and to those registered later.
    /// A driver stands for one rank, so it cannot serve an in-process job of several.
    pub fn driver(mut self, driver: Arc<dyn Driver>) -> Self {
        self.drivers.push(driver);
        self
    }

    /// As [`Job::join`].
    pub fn join(self) -> Result<Job> {
        let settings = self.resolve_settings()?;
        self.meet(bytelane_modex::detect(settings.values.join_timeout)?, settings)
    }

    /// Joins through `launcher`, and not the one that started this process. With
    /// [`InProcess`], each rank of a test can have a thread and a driver of its own.
    pub fn join_through(self, launcher: impl Launcher + 'static) -> Result<Job> {
        self.meet(Box::new(launcher), self.resolve_settings()?)
    }

    fn meet(&self, launcher: Box<dyn Launcher>, settings: Settings) -> Result<Job> {
        let limit = settings.values.join_timeout;
        let job = self.start(launcher, settings)?;
        job.roster.launcher().fence(limit)?;
        if job.roster.join_network_if_split()? {
            let mut launcher = job.roster.launcher();
            launcher.start_over()?;
            launcher.publish(job.roster.engine.record())?;
            launcher.fence(limit)?;
        }
        Ok(job.joined())
    }

    /// As [`Job::join_mpi`].
    #[cfg(feature = "mpi")]
    pub fn join_mpi(self, communicator: &impl mpi::traits::Communicator) -> Result<Job> {
        let settings = self.resolve_settings();
        let limit =
            settings.as_ref().map_or(Settings::default(), Settings::clone).values.join_timeout;
        super::communicator::join(communicator, limit, |launcher| self.start(launcher, settings?))
            .map(Job::joined)
    }

    /// As [`Job::in_process`].
    pub fn in_process(self, size: u32) -> Result<Vec<Job>> {
        if !(1..=MAX_IN_PROCESS).contains(&size) {
            let limit =
                format!("an in-process job can have 1 to {MAX_IN_PROCESS} ranks, not {size}");
            return Err(Error::Invalid(limit));
        }
        if size > 1 && !self.drivers.is_empty() {
            return Err(Error::Invalid(
                "a driver serves one rank; start the ranks with a launcher".into(),
            ));
        }
        let settings = self.resolve_settings()?;
        let ranks = InProcess::job(size).into_iter();
        ranks.map(|rank| self.start(Box::new(rank), settings.clone()).map(Job::joined)).collect()
    }

    fn resolve_settings(&self) -> Result<Settings> {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            for warning in Settings::misspelt_variables() {
                print_line(&format!("bytelane: {warning}"));
            }
        });
        let mut settings = Settings::from_env()?;
        for (name, value) in &self.settings {
            settings.set(name, value, Source::Program)?;
        }
        Ok(settings)
    }

    /// Starts this rank's engine, and publishes its record.
    fn start(&self, mut launcher: Box<dyn Launcher>, settings: Settings) -> Result<Job> {
        if launcher.size() > launcher.local_size() && self.drivers.is_empty() {
            crate::transport::fabric::pick_nics_under(&*launcher, &settings);
        }
        let devices = default_devices(&settings, self.threads, launcher.local_size());
        let engine = Engine::builder(launcher.name(), settings)
            .devices(devices.max(self.least_devices))
            .local_ranks(launcher.local_size());
        let engine =
            self.drivers.iter().cloned().fold(engine, |engine, driver| engine.driver(driver));
        let (engine, arena) = engine.start_with_arena()?;
        // A program that brings its own transport may have no libfabric.
        if launcher.size() > launcher.local_size() && self.drivers.is_empty() {
            engine.join_network()?;
        }
        // SAFETY: the job's ranks name plain memory only as a request to send has told them to,
        // and before they finish it. Spans, which a program can get hold of, lie in the arena.
        unsafe { engine.expose_address_space() };
        launcher.publish(engine.record())?;
        Ok(Job::new(Roster::new(launcher, engine, arena)))
    }
}
