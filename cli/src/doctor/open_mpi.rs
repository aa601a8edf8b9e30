//! Whether an MPI program's messages would really go through the component.

use std::env;
use std::process::Command;

use anyhow::{Result, bail};

use super::check::Finding;
use super::job::{self, Launcher};
use super::rank;
use super::trial::Trial;
use crate::columns::join;

/// Whether it works at all, whatever the user has chosen.
pub fn component(launcher: &Launcher) -> Finding {
    let mut command = launcher.through_bytelane_run();
    command.envs([
        ("OMPI_MCA_pml", "bytelane"),
        ("OMPI_MCA_btl", "self,bytelane"),
        ("OMPI_MCA_osc", ""),
        ("OMPI_MCA_mca_base_component_show_load_errors", "1"),
    ]);
    let trial = start(launcher, command);
    match route(&trial) {
        Ok(route) => {
            let file = trial.fact(rank::COMPONENT).unwrap_or("it");
            Finding::ok(format!("{file} carried MPI messages through its PML, by {route}"))
        }
        Err(error) => Finding::failed(
            error,
            "if the transfer worked, build the component for this Open MPI with `scripts/install \
             PREFIX`, and use PREFIX/bin/bytelane; if you set mca_base_component_path, keep Open \
             MPI's own folder in it",
        ),
    }
}

pub fn under_bytelane_run(launcher: &Launcher) -> Finding {
    let trial = start(launcher, launcher.through_bytelane_run());
    match route(&trial) {
        Ok(_) => used(&trial),
        Err(error) => Finding::failed(error, drop_your_choice()),
    }
}

/// Nothing is wrong if the user has not shown the component to Open MPI.
pub fn under_plain_mpirun(launcher: &Launcher) -> Finding {
    let trial = start(launcher, launcher.plain());
    match route(&trial) {
        Ok(_) => used(&trial),
        Err(_) if trial.delivered().is_ok() && trial.fact(rank::COMPONENT).is_none() => {
            Finding::ok("does not load the component, so start jobs with `bytelane run`")
        }
        Err(error) => Finding::warning(
            error,
            "start jobs with `bytelane run`, or give mpirun `--mca pml bytelane --mca btl \
             self,bytelane` and the component's folder in mca_base_component_path",
        ),
    }
}

/// For a job whose messages bytelane has carried.
fn used(trial: &Trial) -> Finding {
    let Some(verdict) =
        trial.verdict_on_pml().filter(|_| trial.fact(rank::PML) != Some("bytelane"))
    else {
        return Finding::ok("uses bytelane, with your variables and parameter files");
    };
    let details = format!("uses bytelane only under ob1, which is slower: its own PML {verdict}");
    Finding::warning(details, drop_your_choice())
}

fn start(launcher: &Launcher, mut command: Command) -> Trial {
    job::start(command.arg("--mpi-rank").arg(launcher.libmpi()))
}

/// The error says what happened instead.
fn route(trial: &Trial) -> Result<&str> {
    trial.delivered()?;
    match (trial.fact(rank::PML).unwrap_or_default(), trial.routes().next()) {
        ("bytelane" | "ob1", Some(route)) => Ok(route),
        ("ob1", None) => bail!("bytelane is bypassed: another BTL carried the messages"),
        (pml, _) => bail!("bytelane is bypassed: Open MPI chose the PML {pml}"),
    }
}

fn drop_your_choice() -> String {
    let variables = ["OMPI_MCA_pml", "OMPI_MCA_btl"].into_iter();
    let set = variables.filter_map(|name| Some(format!("{name}={}", env::var(name).ok()?)));
    let files = "take `pml` and `btl` out of ~/.openmpi/mca-params.conf and any file that an \
                 OMPI_MCA_mca_base_* variable names";
    match join(set, " and ").as_str() {
        "" => files.into(),
        variables => format!("unset {variables}, and {files}"),
    }
}
