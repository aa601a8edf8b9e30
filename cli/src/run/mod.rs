//! `bytelane run`: `mpirun`, with `bytelane exec` in front of each program.

mod line;

use std::env;
use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, bail};
use clap::Parser;

use self::line::Application;
use crate::{exec, mpirun};

const NO_PLACEMENT: &str = "--no-placement";

#[derive(clap::Args)]
#[command(
    override_usage = "bytelane run -n N [OPTIONS] PROGRAM [ARGUMENTS]...",
    after_help = "The options of `bytelane exec`, such as --threads N, --no-gpus and --show, go to \
                  each rank. All others go to mpirun, such as --oversubscribe or --host. If they \
                  bind the ranks, that binding stands."
)]
pub struct Options {
    /// Options, then the program and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
    line: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<()> {
    let applications = line::parse(&options.line)?;
    let this_program = env::current_exe().context("cannot find this program's own file")?;
    let mut command = Command::new(mpirun::find("or use `bytelane exec` under another launcher")?);

    let user_binds = applications.iter().any(Application::binds)
        || line::BINDING_PARAMETERS
            .iter()
            .flat_map(|it| [format!("OMPI_MCA_{it}"), format!("PRTE_MCA_{it}")])
            .any(|variable| env::var_os(variable).is_some());
    // Every rank of a node must make the same plan.
    let for_exec = Vec::from_iter(applications.iter().flat_map(|it| it.for_exec.clone()));
    let mut exec = vec![OsString::from("exec")];
    if user_binds || for_exec.contains(&NO_PLACEMENT.into()) {
        if let Some(option) = for_exec.iter().find(|option| *option != NO_PLACEMENT) {
            bail!("{option:?} needs bytelane to bind the ranks; drop it, or the other binding");
        }
        exec.push(NO_PLACEMENT.into());
    } else {
        command.args(["--bind-to", "none"]);
        exec.push("--within-binding".into());
        exec.extend(for_exec);
    }
    exec.push("--".into());
    // A mistake should be told once, and not by every rank.
    let trial = [&["bytelane".into()], &exec[..], &["PROGRAM".into()]].concat();
    crate::Command::parse_from(trial);

    for (at, application) in applications.iter().enumerate() {
        command.args((at > 0).then_some(":")).args(&application.for_mpirun);
        // Ranks on other nodes inherit nothing. mpirun refuses to mix its two ways to pass variables.
        if !application.sets("mca_base_env_list")
            && env::var_os("OMPI_MCA_mca_base_env_list").is_none()
        {
            let names = env::vars_os().map(|(name, _)| name);
            let settings = names.filter(|name| name.as_encoded_bytes().starts_with(b"BYTELANE_"));
            command.args(settings.flat_map(|name| ["-x".into(), name]));
        }
        command.arg(&this_program).args(&exec).args(&application.command);
    }
    Err(exec::replace_with(command))
}
