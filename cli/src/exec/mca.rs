//! The MCA parameters that make Open MPI use bytelane, as far as the user has not chosen otherwise.

use std::path::{Path, PathBuf};
use std::{env, fs};

const COMPONENT: &str = "mca_btl_bytelane.so";
const PATH: &str = "mca_base_component_path";
/// The same parameter. This name wins, and Open MPI 5's mpirun does not hand it on to PMIx.
const FULL_PATH: &str = "opal_mca_base_component_path";

/// Open MPI's names for its own folder and `~/.openmpi/components`. A folder that does not exist
/// hides those after it, so the user's comes last.
const DEFAULT_PATH: &str = "SYSTEM_DEFAULT:USER_DEFAULT";

/// Each framework, the component that bytelane needs, and one that goes with it. ob1 and osc/rdma
/// are those that call BTLs. osc/sm alone can serve `MPI_Win_allocate_shared`.
const FRAMEWORKS: [(&str, &str, Option<&str>); 3] =
    [("btl", "bytelane", Some("self")), ("pml", "ob1", None), ("osc", "rdma", Some("sm"))];

/// Variables and their values. The error is a warning that the component is not installed.
pub fn selection() -> Result<Vec<(String, String)>, String> {
    let file = users_files();
    let chosen = |name: &str| env::var(variable(name)).ok().or_else(|| value_in(&file, name));
    let Some(mut parameters) = choose(&chosen) else { return Ok(Vec::new()) };
    let name = if env::var_os(variable(FULL_PATH)).is_some() { FULL_PATH } else { PATH };
    let path = chosen(name).filter(|path| !path.is_empty());
    let in_home = env::home_dir().map(|home| home.join(".openmpi/components"));
    let has_component = |folder: &Path| folder.join(COMPONENT).is_file();
    let is_on_path = path.iter().flat_map(env::split_paths).any(|folder| has_component(&folder));
    if !is_on_path {
        match installed_folder().filter(|folder| has_component(folder)) {
            Some(folder) => {
                let rest = path.as_deref().unwrap_or(DEFAULT_PATH);
                parameters.push((name, format!("{}:{rest}", folder.display())));
            }
            None if path.is_none() && in_home.is_some_and(|folder| has_component(&folder)) => {}
            None => {
                return Err(format!(
                    "warning: an MPI program will not use bytelane, as there is no \
                     ../lib/openmpi/{COMPONENT} beside this command; use the one that \
                     scripts/install PREFIX installs, or set {}",
                    variable(FULL_PATH)
                ));
            }
        }
    }
    Ok(parameters.into_iter().map(|(name, value)| (variable(name), value)).collect())
}

/// A list of exclusions such as `^openib` leaves the choice open. A list of names is the choice,
/// and if that rules out bytelane or ob1, nothing is set at all.
fn choose(chosen: &impl Fn(&str) -> Option<String>) -> Option<Vec<(&'static str, String)>> {
    let mut parameters = Vec::new();
    for (framework, needed, companion) in FRAMEWORKS {
        let value = chosen(framework).unwrap_or_default();
        let is_choice = !value.trim().is_empty() && !value.trim().starts_with('^');
        let lists = |name| value.split(',').any(|item| item.trim_matches([' ', '^']) == name);
        match (is_choice, lists(needed)) {
            (false, false) => {
                let names = companion.filter(|name| !lists(name)).into_iter().chain([needed]);
                parameters.push((framework, Vec::from_iter(names).join(",")));
            }
            (true, true) => {}
            _ if framework == "osc" => {}
            _ => return None,
        }
    }
    Some(parameters)
}

fn variable(parameter: &str) -> String {
    format!("OMPI_MCA_{parameter}")
}

fn installed_folder() -> Option<PathBuf> {
    Some(env::current_exe().ok()?.parent()?.parent()?.join("lib/openmpi"))
}

/// Variables override these files, so they must be read here. The site's file is no user's choice.
fn users_files() -> String {
    let named =
        ["mca_base_envar_file_prefix", "mca_base_param_file_prefix", "mca_base_param_files"];
    let lists = named.iter().filter_map(|name| env::var(variable(name)).ok());
    let paths = lists.flat_map(|list| Vec::from_iter(list.split([',', ':']).map(PathBuf::from)));
    let own = env::home_dir().map(|home| home.join(".openmpi/mca-params.conf"));
    Vec::from_iter(paths.chain(own).filter_map(|path| fs::read_to_string(path).ok())).join("\n")
}

/// Finds `name = value`, or a `--tune` file's `--mca name value`.
fn value_in(file: &str, name: &str) -> Option<String> {
    let value = file.lines().filter_map(|line| line.split('#').next()).find_map(|line| {
        let words = Vec::from_iter(line.split_whitespace());
        let option = words.windows(3).find(|it| it[0].ends_with("-mca") && it[1] == name);
        let assigned = line.split_once('=').filter(|(key, _)| key.trim() == name);
        option.map(|words| words[2]).or(assigned.map(|(_, value)| value))
    });
    value.map(|value| value.trim().trim_matches(['"', '\'']).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_choice_stands() {
        for (file, expected) in [
            ("", "btl=self,bytelane pml=ob1 osc=sm,rdma"),
            (
                "# pml = ucx\nbtl = ^openib,uct\r\npml=\nosc=^sm",
                "btl=self,bytelane pml=ob1 osc=rdma",
            ),
            ("btl = self, bytelane, tcp", "pml=ob1 osc=sm,rdma"),
            ("-x A=1 --mca osc ucx", "btl=self,bytelane pml=ob1"),
            ("osc = ^rdma\npml = ob1", "btl=self,bytelane"),
            ("btl = self,bytelane\npml = ob1\nosc = rdma", ""),
            ("pml = \"ucx\"", "ruled out"),
            ("btl = self,vader", "ruled out"),
            ("btl = ^bytelane", "ruled out"),
        ] {
            let chosen = choose(&|name| value_in(file, name)).map(|chosen| {
                Vec::from_iter(chosen.iter().map(|(name, value)| format!("{name}={value}")))
                    .join(" ")
            });
            assert_eq!(chosen.as_deref().unwrap_or("ruled out"), expected, "{file}");
        }
    }
}
