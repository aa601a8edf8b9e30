//! `bytelane info`.

mod platform;
pub mod probe;
mod text;

use std::io::{self, Write};

use anyhow::Result;
use bytelane::{Job, Settings, modex};
use bytelane_hwloc::{Platform, Topology};
use serde::Serialize;

use platform::Decisions;
use probe::Transport;

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Show what the NCCL plugin decides on this EC2 instance type [default: this host's, if any]
    #[arg(long, value_name = "TYPE", value_parser = Platform::of)]
    instance_type: Option<Platform>,
}

#[derive(Serialize)]
struct Info {
    version: &'static str,
    /// `none`, `pmix` or `pmi-1`; or `unusable`, with a warning that says why.
    launcher: &'static str,
    transports: Vec<Transport>,
    /// Missing if no job can start, for which the transports give the reason.
    devices: Option<Devices>,
    /// Missing outside EC2, unless an instance type is named.
    platform: Option<Decisions>,
    settings: Vec<Setting>,
    warnings: Vec<String>,
}

/// The default counts, for a rank that has the node to itself.
#[derive(Serialize)]
struct Devices {
    without_threads: u16,
    with_threads: u16,
}

#[derive(Serialize)]
struct Setting {
    name: &'static str,
    variable: String,
    value: String,
    source: String,
    default: &'static str,
    accepted: String,
    help: &'static str,
}

pub fn run(options: &Options) -> Result<()> {
    let mut warnings = Settings::misspelt_variables();
    let settings = Settings::from_env()?;
    let launcher = match modex::detected_kind() {
        Ok(crate::NO_LAUNCHER) => "none",
        Ok(kind) => kind,
        Err(error) => {
            warnings.push(error.to_string());
            "unusable"
        }
    };
    let platform = options.instance_type.as_ref().or_else(|| Topology::current().ok()?.platform());
    let info = Info {
        version: env!("CARGO_PKG_VERSION"),
        launcher,
        transports: probe::transports(&settings),
        devices: default_devices().ok(),
        platform: platform.map(|platform| Decisions::on(platform, &settings)).transpose()?,
        settings: describe(&settings),
        warnings,
    };
    if options.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&info)?)?;
    } else {
        text::write(&mut io::stdout(), &info)?;
    }
    Ok(())
}

fn default_devices() -> Result<Devices> {
    Ok(Devices {
        without_threads: Job::builder().in_process(1)?[0].devices(),
        with_threads: Job::builder().threads().in_process(1)?[0].devices(),
    })
}

fn describe(settings: &Settings) -> Vec<Setting> {
    let rows = settings.iter().map(|(setting, value, source)| Setting {
        name: setting.name,
        variable: setting.variable(),
        value: value.to_owned(),
        source: source.to_string(),
        default: setting.default,
        accepted: setting.accepted(),
        help: setting.help,
    });
    rows.collect()
}
