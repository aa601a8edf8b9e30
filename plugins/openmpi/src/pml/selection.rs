//! Whether the PML serves. Each rank decides alone, before the ranks can talk, and for the whole run.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};

use antidote::Mutex;
use bytelane::modex::{Modex, ProcessName};
use bytelane::{Error, Result, Settings};

use crate::modex::OpenMpiModex;
use crate::opal::*;
use crate::runtime::{runtime, runtime_if_started};
use crate::version::{self, Wait};
use crate::{log, parameters};

pub(super) const DISAGREEMENT: &str = "Every process must run bytelane's PML and reach the others, \
     or none: BYTELANE_REPORT=1 says why one has declined, and `--mca pml ob1` leaves it out.";

/// Published by a process whose PML serves.
const KEY: &CStr = c"pml.bytelane";

/// Relaxed: it is set during `MPI_Init`.
static IS_SERVING: AtomicBool = AtomicBool::new(false);

static WHY_DECLINED: Mutex<Option<String>> = Mutex::new(None);

#[inline(always)]
pub(crate) fn is_serving() -> bool {
    IS_SERVING.load(Ordering::Relaxed)
}

/// The components that a framework's parameter names. A list of exclusions names none.
fn named(project: &CStr, framework: &CStr) -> Vec<String> {
    let choice = parameters::choice_for(project, framework);
    let names = choice.split(',').map(str::trim).filter(|name| !name.is_empty());
    names.filter(|_| !choice.trim().starts_with('^')).map(String::from).collect()
}

/// Open MPI tries only the PMLs on a list, which has the first that the user names, or else its own.
pub(super) fn compete() {
    if named(c"ompi", c"pml").first().is_none_or(|first| first == "bytelane") {
        for name in [c"bytelane", c"ob1"] {
            // SAFETY: the framework makes the list before it opens components, and frees the names.
            unsafe {
                opal_pointer_array_add(
                    &raw mut mca_pml_base_pml,
                    libc::strdup(name.as_ptr()).cast(),
                )
            };
        }
    }
}

/// Follows the start of the BTLs.
pub(super) fn accept() -> bool {
    let Err(why) = look_for_obstacles() else {
        return version::put(KEY, &[1]) == OPAL_SUCCESS;
    };
    if named(c"ompi", c"pml") == ["bytelane"] {
        log::say(&format!("the PML cannot serve: {why}. With no `pml` chosen, ob1 would."));
    }
    *WHY_DECLINED.lock() = Some(why);
    if runtime_if_started().is_none() && Settings::from_env().is_ok_and(|it| it.report()) {
        report();
    }
    false
}

fn look_for_obstacles() -> Result<(), String> {
    version::check_for_pml()?;
    version::obstacle_to_pml().map_or(Ok(()), Err)?;
    let btls = named(c"opal", c"btl");
    let Some(runtime) = runtime_if_started() else {
        return Err("its BTL is left out by `btl`, or could not start".into());
    };
    let is_asked_for = !named(c"ompi", c"pml").is_empty();
    if !is_asked_for
        && let Some(other) = btls.iter().find(|it| !["self", "bytelane"].contains(&it.as_str()))
    {
        return Err(format!("`btl` names {other}, which only ob1 can use"));
    }
    if !named(c"ompi", c"vprotocol").is_empty() {
        return Err("`vprotocol` works only with ob1's requests".into());
    }
    if runtime.directory.lacks_network() {
        return Err("the job spans hosts, and bytelane has no network here".into());
    }
    Ok(())
}

pub(super) fn begin_serving() {
    IS_SERVING.store(true, Ordering::Relaxed);
}

/// Open MPI compares the PMLs only within a job.
pub(super) fn check_peer(name: ProcessName) -> Result<()> {
    let is_own_job = name.job == runtime().engine.record().name.job;
    match is_own_job || version::get(name, KEY, Wait::ForOwner).is_some() {
        true => Ok(()),
        false => Err(Error::Invalid("it runs another PML".into())),
    }
}

/// Prints the report's line about the PML.
pub(crate) fn report() {
    let verdict = match WHY_DECLINED.lock().take() {
        _ if is_serving() => "serves".into(),
        Some(why) => format!("declined: {why}"),
        None => "was not tried: `pml` chooses another, or it is not on the component path".into(),
    };
    log::print_line(&format!("bytelane: the PML of rank {} {verdict}", OpenMpiModex.name().rank));
}
