//! Checks the job's settings, and passes them to ranks on other nodes, which inherit nothing.

use std::env;
use std::process::Command;

use anyhow::Result;
use bytelane::Settings;
use bytelane::settings::{Source, TABLE};

use super::line::{Application, Flag, TWO_VALUES};
use super::parameters::Parameters;

/// mpirun's other way to pass variables, beside which it refuses `-x`.
const LIST: &str = "mca_base_env_list";

/// `places` are the user's parameters, and then the site's.
pub fn check_and_pass_on(
    applications: &mut [Application],
    places: [&Parameters; 2],
    mpirun: &mut Command,
) -> Result<()> {
    let parameter = |name: &str| places.iter().find_map(|it| it.get(name));
    let delimiter = parameter("mca_base_env_list_delimiter").unwrap_or(";");
    let listed = Vec::from_iter(
        parameter(LIST).into_iter().flat_map(|it| it.split(delimiter)).map(String::from),
    );
    for application in applications {
        let mut items = listed.clone();
        items.extend(application.flags("x").map(|flag| flag.value().to_string_lossy().into()));
        let assignments = Vec::from_iter(items.iter().filter_map(|item| item.split_once('=')));
        check(&assignments, parameter)?;

        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let names = names.filter(|name| {
            name.starts_with("BYTELANE_") && assignments.iter().all(|it| it.0 != name)
        });
        if listed.is_empty() {
            application.for_mpirun.extend(names.map(|name| Flag(vec!["-x".into(), name.into()])));
        } else {
            let list = Vec::from_iter(listed.iter().cloned().chain(names)).join(delimiter);
            let on_line = application
                .for_mpirun
                .iter_mut()
                .filter(|it| it.is(TWO_VALUES) && it.0.get(1).is_some_and(|it| it == LIST));
            on_line.for_each(|flag| flag.0[2] = list.clone().into());
            mpirun.env(format!("OMPI_MCA_{LIST}"), list);
        }
    }
    Ok(())
}

fn check<'a>(
    assignments: &[(&str, &str)],
    parameter: impl Fn(&str) -> Option<&'a str>,
) -> Result<()> {
    let mut settings = Settings::default();
    for setting in TABLE {
        let variable = setting.variable();
        let assigned = assignments.iter().rfind(|it| it.0 == variable).map(|it| it.1.into());
        let text = assigned.or(env::var_os(&variable)).unwrap_or_default();
        let parameter = parameter(&format!("btl_bytelane_{}", setting.name)).unwrap_or_default();
        for (text, source) in
            [(&*text.to_string_lossy(), Source::Environment), (parameter, Source::Mca)]
        {
            if !text.trim().is_empty() {
                settings.set(setting.name, text, source)?;
            }
        }
    }
    Ok(())
}
