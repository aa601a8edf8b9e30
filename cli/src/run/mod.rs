//! `bytelane run`: `mpirun`, with `bytelane exec` in front of each program.

mod layout;
mod line;
mod linkage;
mod parameters;
mod profiled;
mod variables;

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use clap::Parser;

use self::layout::Layout;
use self::line::Application;
use self::parameters::Parameters;
use self::profiled::Profiled;
use crate::{exec, mpirun};

/// With these, mpirun must see the program itself.
const DIRECT_OPTIONS: &str = "s preload-binary debug tv debugger";

const NO_PLACEMENT: &str = "--no-placement";

#[derive(clap::Args)]
#[command(
    override_usage = "bytelane run -n N [OPTIONS] PROGRAM [ARGUMENTS]...",
    after_help = "The options of `bytelane exec`, such as --threads N, --no-gpus and --show, go to \
                  each rank. All others go to mpirun, such as --oversubscribe or --host. If they \
                  bind the ranks or map them within a node, that stands."
)]
pub struct Options {
    /// Write where the job's time and bytes went, as a page (.html) or as JSON (.json)
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Options, then the program and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
    line: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut applications = line::parse(&options.line)?;
    let launcher = mpirun::find("or use `bytelane exec` under another launcher")?;
    let mut command = Command::new(&launcher);
    // A full path stands for --prefix, which would change the ranks' PATH and LD_LIBRARY_PATH.
    let name = env::var_os("MPIRUN").filter(|name| !name.is_empty());
    command.arg0(name.as_deref().or(launcher.file_name()).unwrap_or_default());

    let flags =
        applications.iter_mut().flat_map(|it| it.for_mpirun.extract_if(.., |it| it.is("profile")));
    let file = flags.last().map(|flag| flag.value().into()).or(options.profile.clone());
    let profiled = file.as_deref().map(Profiled::new).transpose()?;
    if let Some(profiled) = &profiled {
        // SAFETY: this process has one thread.
        unsafe { env::set_var("BYTELANE_PROFILE", profiled.folder()) };
    }

    let parameters = Parameters::of_the_user(&applications);
    variables::check_and_pass_on(
        &mut applications,
        [&parameters, &Parameters::of_the_site(&launcher)],
        &mut command,
    )?;
    if !matches!(&applications[..], [only] if only.value("n np c").is_some_and(|it| it == "1")) {
        applications.iter().try_for_each(|it| linkage::check(it, |word| find(it, word)))?;
    }

    let layout = Layout::of(&applications, &parameters);
    let exec = exec_line(&mut applications, layout, &mut command)?;
    for (at, application) in applications.iter().enumerate() {
        command
            .args((at > 0).then_some(":"))
            .args(application.for_mpirun.iter().flat_map(|it| &it.0));
        if !exec.is_empty() {
            let search = application.value("path").map(|folders| ["--search".as_ref(), folders]);
            command.args(&exec).args(search.into_iter().flatten()).arg("--");
        }
        command.args(&application.command);
    }
    match profiled {
        Some(profiled) => profiled.run(command),
        None => Err(exec::replace_with(command)),
    }
}

/// What goes in front of each program, if anything can. It prepares `mpirun` to match.
fn exec_line(
    applications: &mut [Application],
    layout: Layout,
    mpirun: &mut Command,
) -> Result<Vec<OsString>> {
    // Every rank of a node must make the same plan.
    let mut options = Vec::from_iter(applications.iter().flat_map(|it| it.for_exec.clone()));
    let wish = options.iter().find(|option| *option != NO_PLACEMENT);
    // mpirun has its own message and status for a program that is missing, though other nodes may have it.
    let is_missing = |it: &Application| wish.is_none() && find(it, &it.command[0]).is_none();
    if applications.iter().any(|it| is_direct(it, mpirun) || is_missing(it)) {
        if let Some(option) = wish {
            bail!(
                "{option:?} needs `bytelane exec` in front of the program, where mpirun must see that itself; drop it"
            );
        }
        mpirun.envs(exec::mca::selection().inspect_err(|it| crate::tell(it)).unwrap_or_default());
        return Ok(Vec::new());
    }

    if layout == Layout::Bound
        || (layout == Layout::Mapped && wish.is_none())
        || options.contains(&NO_PLACEMENT.into())
    {
        if let Some(option) = wish {
            bail!("{option:?} needs bytelane to bind the ranks; drop it, or the other binding");
        }
        options = vec![NO_PLACEMENT.into()];
    } else {
        mpirun.args(["--bind-to", "none"]);
        options.push("--within-binding".into());
        // mpirun would say that no rank is bound.
        let reports = applications
            .iter_mut()
            .flat_map(|it| it.for_mpirun.extract_if(.., |it| it.is("report-bindings")));
        if reports.count() > 0 && !options.contains(&"--show".into()) {
            options.push("--show".into());
        }
    }
    let this_program = env::current_exe().context("cannot find this program's own file")?;
    options.splice(..0, [this_program.into(), "exec".into()]);
    // A mistake should be told once, and not by every rank.
    crate::Command::try_parse_from(options.iter().chain([&"PROGRAM".into()]))?;
    Ok(options)
}

/// mpirun gives Java its class path. Version 5 puts the `--path` in front of any program's name.
fn is_direct(application: &Application, launcher: &Command) -> bool {
    let is_java = |program| Path::new(program).file_name().is_some_and(|name| name == "java");
    application.command.first().is_none_or(is_java)
        || application.value(DIRECT_OPTIONS).is_some()
        || (application.value("path").is_some()
            && !mpirun::is_version_4(launcher.get_program().as_ref()))
}

fn find(application: &Application, name: &OsStr) -> Option<PathBuf> {
    let folder = application.value("wd wdir").unwrap_or(".".as_ref());
    exec::find(name, application.value("path"), folder.as_ref())
}
