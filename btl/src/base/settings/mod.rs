//! The one table of settings. `BYTELANE_*` variables and MCA parameters both derive from it.

mod foreign;
mod forms;
mod platform;

use std::ops::RangeInclusive;
use std::time::Duration;
use std::{env, fmt};

use bytelane_fabric::Filter;
pub use forms::parse_size;
use forms::{Auto, Count, Folder, Form, MICROSECONDS, Names, Nics, Ports, SECONDS, Size, Switch};

use crate::{Error, Result};

const PREFIX: &str = "BYTELANE_";

pub(crate) const MAX_DEVICES: u16 = 128;

/// The most local peers to which a device can give a ring of their own.
pub(crate) const PRIVATE_RINGS: usize = 20;

/// The `eager_limit` of plain messages, unless it is given.
const PLAIN_EAGER_LIMIT: usize = 32 << 10;

/// That of matched messages. MPI programs count on it between hosts.
const MATCHED_EAGER_LIMIT: usize = 64 << 10;

/// Makes [`Settings`]' fields and [`TABLE`] from one list.
macro_rules! table {
    ($($name:ident: $type:ty = $default:literal, $form:expr, $help:literal;)*) => {
        #[derive(Clone, Debug, Default)]
        pub(crate) struct Values {
            $(pub(crate) $name: $type,)*
            /// `interfaces` was given to another library, for TCP alone.
            pub(crate) has_tcp_interfaces: bool,
        }

        /// Every setting.
        pub static TABLE: &[Setting] = &[$(Setting {
            name: stringify!($name),
            default: $default,
            help: $help,
            accepted: || $form.accepted(),
            assign: |values, text| $form.parse(text).map(|value| values.$name = value),
        },)*];
    };
}

table! {
    report: bool = "off", Switch,
        "At exit, print each peer's transport and the reason for any fallback.";
    profile: bool = "off", Folder,
        "Where each rank writes its part of a profile. `bytelane run --profile` sets it.";
    devices: Option<usize> = "auto", Auto(Count(1..=MAX_DEVICES as usize)),
        "Devices per rank. auto: 1 without threads, else the rank's share of the cores.";
    descriptors: Option<usize> = "auto", Auto(Count(1..=1 << 24)),
        "Incomplete operations per device. auto: 2048 with one device, 256 with several.";
    completion_queue: Option<usize> = "auto", Auto(Count(1..=1 << 24)),
        "Operations per device whose completion has yet to be polled. auto: as for descriptors.";
    eager_limit: Option<usize> = "auto", Auto(Size(1 << 10..=60 << 10)),
        "The longest message that is sent without waiting for its receiver. auto: 32 KiB, or at least 64 KiB under the PML.";
    set_aside: usize = "64MiB", Size(0..=1 << 40),
        "Memory per device for unreceived messages that stand in the way of other traffic.";
    single_copy: bool = "on", Switch,
        "Copy straight between the ranks of a node (cross-memory attach) where the kernel allows.";
    private_rings: usize = "20", Count(0..=PRIVATE_RINGS),
        "Local peers per device that get a ring of their own; the rest share inboxes.";
    spin: Duration = "100us", MICROSECONDS,
        "How long a blocked thread polls before it sleeps.";
    stall_notice: Duration = "60s", SECONDS,
        "How long a wait may stand still before the job is checked for a hang. 0: never.";
    join_timeout: Duration = "5min", SECONDS,
        "How long to wait for the other ranks when joining a job.";
    shared_memory: bool = "on", Switch,
        "Reach the ranks of this node through shared memory. off: through the network.";
    fabric: Option<bool> = "auto", Auto(Switch),
        "Use the network, through libfabric. auto: if the job spans nodes.";
    providers: Filter = "auto", Names,
        "libfabric's providers. auto: RDMA if there is any, else the fastest over TCP.";
    interfaces: Filter = "auto", Names,
        "Network interfaces, NICs or subnets. auto: the fastest that lead to the peer.";
    ports: Option<RangeInclusive<u16>> = "auto", Auto(Ports),
        "The TCP ports to listen at. auto: any that is free.";
    nics: Option<Vec<String>> = "auto", Auto(Nics),
        "The NICs to prefer. auto: those that placement picks.";
    nic_contexts: Option<usize> = "auto", Auto(Count(1..=1 << 24)),
        "Endpoints that a node's ranks may open on a NIC before devices share. auto: all it has.";
    gpu_direct: Option<bool> = "auto", Auto(Switch),
        "Let an RDMA NIC reach GPU memory. auto: if the program starts CUDA before it joins.";
    peer_timeout: Duration = "60s", SECONDS,
        "How long another node may leave a transfer unacknowledged, or mpirun take to end the job after a rank has exited. 0: for ever.";
    nccl_latency: Option<Duration> = "auto", Auto(MICROSECONDS),
        "The network's latency, as NCCL is told it. auto: by the EC2 instance type.";
    duplicate_connections: Option<usize> = "auto", Auto(Count(0..=16)),
        "How many times NCCL sees each NIC that cannot reach GPU memory. auto: by the instance type.";
    require_gdr: Option<bool> = "auto", Auto(Switch),
        "Under NCCL, refuse an EFA that cannot reach GPU memory. auto: by the instance type.";
    require_native_writes: Option<bool> = "auto", Auto(Switch),
        "Under NCCL, refuse an EFA that emulates RDMA writes. auto: by the instance type.";
}

/// One row of [`TABLE`].
#[derive(Debug)]
pub struct Setting {
    /// In lower case, such as `eager_limit`.
    pub name: &'static str,
    /// The default, as a user would type it.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
    accepted: fn() -> String,
    assign: fn(&mut Values, &str) -> Option<()>,
}

impl Setting {
    /// The environment variable, such as `BYTELANE_EAGER_LIMIT`.
    pub fn variable(&self) -> String {
        format!("{PREFIX}{}", self.name.to_uppercase())
    }

    /// The values that it takes.
    pub fn accepted(&self) -> String {
        (self.accepted)()
    }
}

/// Where a setting's value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// Nobody set it.
    Default,
    /// A `BYTELANE_*` variable.
    Environment,
    /// An Open MPI parameter, `btl_bytelane_*`.
    Mca,
    /// The program.
    Program,
    /// This variable or parameter, which was meant for libfabric or for Open MPI's tcp BTL.
    Foreign(&'static str),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Default => "default",
            Self::Environment => "environment",
            Self::Mca => "MCA parameter",
            Self::Program => "program",
            Self::Foreign(name) => name,
        })
    }
}

/// A value for every setting.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) values: Values,
    /// As typed, in the order of [`TABLE`].
    texts: Vec<(String, Source)>,
}

impl Default for Settings {
    fn default() -> Self {
        let mut values = Values::default();
        let texts = TABLE.iter().map(|setting| {
            (setting.assign)(&mut values, &setting.default.to_lowercase())
                .expect("a valid default");
            (setting.default.to_owned(), Source::Default)
        });
        Self { texts: texts.collect(), values }
    }
}

impl Settings {
    /// The defaults, overridden by `BYTELANE_*` variables. An empty variable counts as unset.
    /// Where none is set, it [follows](Self::follow_tcp_parameters) libfabric's and Open MPI's.
    pub fn from_env() -> Result<Self> {
        let mut settings = Self::default();
        for setting in TABLE {
            let text = env::var_os(setting.variable()).unwrap_or_default();
            let text = text.to_string_lossy();
            if !text.trim().is_empty() {
                settings.set(setting.name, &text, Source::Environment)?;
            }
        }
        settings.follow_libfabric();
        settings.follow_tcp_parameters(|name| env::var(format!("OMPI_MCA_{name}")).ok());
        Ok(settings)
    }

    /// A warning, with a suggestion, for each `BYTELANE_*` variable that is no setting.
    pub fn misspelt_variables() -> Vec<String> {
        env::vars_os()
            .map(|(variable, _)| variable.to_string_lossy().into_owned())
            .filter(|variable| variable.to_uppercase().starts_with(PREFIX))
            .filter(|variable| TABLE.iter().all(|setting| setting.variable() != *variable))
            .map(|variable| {
                let meant = nearest(&variable[PREFIX.len().min(variable.len())..]).variable();
                format!("{variable} is not a setting and has no effect; did you mean {meant}?")
            })
            .collect()
    }

    /// Gives the setting called `name` the value `text`.
    pub fn set(&mut self, name: &str, text: &str, source: Source) -> Result<()> {
        let Some(row) = TABLE.iter().position(|setting| setting.name.eq_ignore_ascii_case(name))
        else {
            let meant = nearest(name).name;
            return Err(Error::Setting(format!("{name} is not a setting; did you mean {meant}?")));
        };
        let (setting, text) = (&TABLE[row], text.trim());
        (setting.assign)(&mut self.values, &text.to_lowercase()).ok_or_else(|| {
            let name = match source {
                Source::Environment => setting.variable(),
                Source::Mca => format!("btl_bytelane_{}", setting.name),
                Source::Foreign(name) => name.to_owned(),
                Source::Default | Source::Program => setting.name.to_owned(),
            };
            Error::Setting(format!("{name} cannot be {text:?}; it takes {}", setting.accepted()))
        })?;
        self.texts[row] = (text.to_owned(), source);
        if setting.name == "interfaces" {
            self.values.has_tcp_interfaces = matches!(source, Source::Foreign(_));
        }
        Ok(())
    }

    /// Every setting, with its value as typed and where that came from.
    pub fn iter(&self) -> impl Iterator<Item = (&'static Setting, &str, Source)> {
        let rows = TABLE.iter().zip(&self.texts);
        rows.map(|(setting, (text, source))| (setting, text.as_str(), *source))
    }

    /// The `report` setting.
    pub fn report(&self) -> bool {
        self.values.report
    }

    /// The `profile` setting, as it was typed.
    pub fn profile(&self) -> Option<&str> {
        let typed = || Some(self.iter().find(|row| row.0.name == "profile")?.1);
        self.values.profile.then(typed).flatten()
    }

    /// The `peer_timeout` setting. Zero is for ever.
    pub fn peer_timeout(&self) -> Duration {
        self.values.peer_timeout
    }

    /// The `eager_limit` setting for plain messages, in bytes.
    pub fn eager_limit(&self) -> usize {
        self.values.eager_limit.unwrap_or(PLAIN_EAGER_LIMIT)
    }

    pub(crate) fn matched_eager_limit(&self) -> usize {
        self.values.eager_limit.unwrap_or(MATCHED_EAGER_LIMIT)
    }
}

fn nearest(name: &str) -> &'static Setting {
    let name = name.to_lowercase();
    let likeness = |setting: &Setting| strsim::jaro_winkler(&name, setting.name);
    TABLE.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).expect("a table with rows")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_read_whatever_its_case_and_spaces() {
        let mut settings = Settings::default();
        settings.set("Eager_Limit", " 8 KiB\r\n", Source::Program).unwrap();
        settings.set("report", "YES", Source::Mca).unwrap();
        assert_eq!((settings.eager_limit(), settings.report()), (8192, true));
        let (_, text, source) = settings.iter().find(|row| row.0.name == "eager_limit").unwrap();
        assert_eq!((text, source), ("8 KiB", Source::Program));
    }

    #[test]
    fn a_bad_value_names_the_variable_and_the_accepted_forms_and_changes_nothing() {
        let mut settings = Settings::default();
        let error = settings.set("eager_limit", "1M", Source::Environment).unwrap_err();
        assert_eq!(
            error.to_string(),
            "BYTELANE_EAGER_LIMIT cannot be \"1M\"; \
             it takes auto, or a size from 1024 to 61440 bytes, such as 16384, 16k or 16KiB"
        );
        assert_eq!(settings.eager_limit(), Settings::default().eager_limit());
    }

    #[test]
    fn a_misspelt_name_gets_a_suggestion() {
        let error = Settings::default().set("descripters", "4", Source::Program).unwrap_err();
        assert!(error.to_string().ends_with("did you mean descriptors?"), "{error}");
    }

    #[test]
    fn a_fuzzed_value_is_taken_or_named_and_changes_nothing() {
        let defaults = Settings::default();
        for setting in TABLE {
            let samples = [setting.default, "1.5 MiB", "20ms", "0000:4f:00.0,50:00.1"];
            bytelane_tests::fuzz_text(1000, &samples, |text| {
                let mut settings = defaults.clone();
                match settings.set(setting.name, text, Source::Environment) {
                    Ok(()) => assert!((1 << 10..=60 << 10).contains(&settings.eager_limit())),
                    Err(error) => {
                        assert!(error.to_string().starts_with(&setting.variable()));
                        assert_eq!(settings.texts, defaults.texts);
                    }
                }
            });
        }
    }

    #[test]
    fn the_longest_times_overflow_no_clock() {
        let times = ["spin", "stall_notice", "join_timeout", "peer_timeout"];
        let builder = crate::Job::builder().set("shared_memory", "off").set("interfaces", "lo");
        let builder = times.iter().fold(builder, |it, name| it.set(name, "18000000000000000000s"));
        std::thread::scope(|threads| {
            for job in builder.in_process(2).unwrap() {
                threads.spawn(|| {
                    job.device(0).unwrap().barrier().unwrap();
                    job.leave().unwrap();
                });
            }
        });
    }
}
