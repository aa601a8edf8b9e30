//! `bytelane doctor`: tries what a job needs on this node, and says how to mend what fails.

mod check;
mod job;
mod libmpi;
mod limits;
mod native;
mod open_mpi;
mod rank;
mod routes;
mod trial;

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytelane::{Settings, modex};
use serde_json::json;

use self::check::{Check, Finding, Status};
use self::job::Launcher;
use crate::columns::join;
use crate::info::probe;

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Check the routes between these hosts, and not this node
    #[arg(long, value_name = "A,B", value_delimiter = ',', visible_alias = "host")]
    hosts: Vec<String>,
    /// Be a rank that sends to every other
    #[arg(long, hide = true)]
    route_rank: bool,
    /// Be a rank that uses the Rust API
    #[arg(long, hide = true)]
    native_rank: bool,
    /// Be a rank that uses this MPI library
    #[arg(long, hide = true)]
    mpi_rank: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    match (&options.mpi_rank, options.native_rank) {
        (Some(library), _) => rank::use_mpi(library),
        (None, true) => rank::use_the_rust_api(),
        (None, false) if options.route_rank => routes::be_a_rank(),
        (None, false) => diagnose(options),
    }
}

fn diagnose(options: &Options) -> Result<()> {
    ensure!(
        modex::detected_kind()? == crate::NO_LAUNCHER,
        "the doctor starts jobs of its own; run it directly, and not under a launcher"
    );
    let mut hosts = Vec::from_iter(options.hosts.iter().map(|host| host.trim().to_owned()));
    let mut seen = HashSet::from([String::new()]);
    hosts.retain(|host| seen.insert(host.clone()));
    ensure!(
        options.hosts.is_empty() || hosts.len() > 1,
        "--hosts takes two or more hosts, such as --hosts a,b"
    );
    let mut checks = Vec::new();
    examine(&hosts, &mut |name, finding| {
        let check = Check { name, finding };
        if !options.json {
            check.write(&mut io::stdout())?;
        }
        checks.push(check);
        Ok(())
    })?;

    let failed = checks.iter().filter(|check| check.finding.status == Status::Failed);
    let mut failed = Vec::from_iter(failed.map(|check| check.name));
    failed.dedup();
    let failed = join(failed, ", ");
    if options.json {
        writeln!(io::stdout(), "{:#}", json!({"ok": failed.is_empty(), "checks": checks}))?;
    }
    ensure!(failed.is_empty(), "these checks failed: {failed}");
    Ok(())
}

/// Causes come before their effects, so the first failure is the one to mend.
fn examine(
    hosts: &[String],
    record: &mut impl FnMut(&'static str, Finding) -> io::Result<()>,
) -> io::Result<()> {
    let settings = Settings::from_env();
    record("settings", check_settings(&settings))?;
    let settings = settings.ok();
    let unsettled = || Finding::skipped("it needs valid settings");

    if hosts.is_empty() {
        record("open files", limits::open_files())?;
        record("locked memory", limits::locked_memory())?;
        record(
            "shared memory",
            settings.as_ref().map_or_else(unsettled, |_| limits::shared_memory()),
        )?;
        record("network", settings.as_ref().map_or_else(unsettled, check_network))?;
    }

    let launcher = Launcher::find();
    record("launcher", launcher.as_ref().map_or_else(Finding::clone, Launcher::describe))?;
    let launcher = launcher.ok().filter(|_| settings.is_some());
    let unlaunched = || Finding::skipped("it needs a launcher and valid settings");

    if !hosts.is_empty() {
        let findings = launcher.map_or_else(|| vec![unlaunched()], |it| routes::check(&it, hosts));
        return findings.into_iter().try_for_each(|finding| record("route", finding));
    }

    let trial = launcher.as_ref().map(native::start);
    record("transfer", trial.as_ref().map_or_else(unlaunched, native::transfer))?;
    record("single copy", trial.as_ref().map_or_else(unlaunched, native::single_copy))?;

    let component = launcher.as_ref().map_or_else(unlaunched, open_mpi::component);
    let launcher = launcher.filter(|_| component.status == Status::Ok);
    let unloaded = || Finding::skipped("it needs the component");
    record("component", component)?;
    record("bytelane run", launcher.as_ref().map_or_else(unloaded, open_mpi::under_bytelane_run))?;
    record("plain mpirun", launcher.as_ref().map_or_else(unloaded, open_mpi::under_plain_mpirun))
}

fn check_settings(settings: &bytelane::Result<Settings>) -> Finding {
    match (settings, &Settings::misspelt_variables()[..]) {
        (Err(error), _) => Finding::failed(error, "correct the variable, or unset it"),
        (Ok(_), []) => Finding::ok("every BYTELANE_* variable is understood"),
        (Ok(_), misspelt) => Finding::warning(misspelt.join("\n"), "rename it, or unset it"),
    }
}

fn check_network(settings: &Settings) -> Finding {
    let fabric = probe::fabric(settings);
    if fabric.does_everything() {
        return Finding::ok(fabric.details);
    }
    let remedy = "jobs that span nodes need a provider: install libfabric 1.17 or later, and \
                  check FI_PROVIDER, BYTELANE_PROVIDERS and BYTELANE_INTERFACES against `fi_info`";
    match fabric.available {
        // A provider that serves only a real NIC cannot be tried on loopback.
        true => Finding::warning(
            fabric.details,
            "mend any failure above, and run `bytelane bench` on two nodes",
        ),
        false => Finding::failed(fabric.details, remedy),
    }
}
