//! The MCA parameters that make Open MPI use bytelane, as far as the user has not chosen otherwise.
//!
//! Open MPI reads the user's files itself. Ours is put after them, and so before the site's.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::columns::join;

const COMPONENT: &str = "mca_btl_bytelane.so";
/// It lies beside the component.
const PARAMETERS: &str = "bytelane.conf";

/// Open MPI 5 would hand the parameter on to PMIx under its short name. The full one wins.
const PATH: &str = "OMPI_MCA_opal_mca_base_component_path";
const SHORT_PATH: &str = "OMPI_MCA_mca_base_component_path";

/// Files that come before all others, as those of `--tune` do. The first has the last word.
const FIRST_FILES: &str = "OMPI_MCA_mca_base_envar_file_prefix";

/// Open MPI's names for its own folder and `~/.openmpi/components`. A folder that does not exist
/// hides those after it, so the user's comes last.
const DEFAULT_PATH: &str = "SYSTEM_DEFAULT:USER_DEFAULT";

/// Variables and their values. The error is a warning that the component is not installed.
pub fn selection() -> Result<Vec<(&'static str, String)>, String> {
    let files = users_files();
    let path =
        env::var(PATH).or_else(|_| env::var(SHORT_PATH)).ok().filter(|path| !path.is_empty());
    let has_component = |folder: &PathBuf| folder.join(COMPONENT).is_file();
    let mut variables = Vec::new();
    let folder = if let Some(folder) = path.iter().flat_map(env::split_paths).find(has_component) {
        folder
    } else if let Some(folder) = installed_folder().filter(has_component) {
        // A variable would override a path that is in a file.
        if path.is_some() || !files.iter().any(|file| sets_path(file)) {
            let rest = path.as_deref().unwrap_or(DEFAULT_PATH);
            variables.push((PATH, format!("{}:{rest}", folder.display())));
        }
        folder
    } else {
        let in_home = env::home_dir().map(|home| home.join(".openmpi/components"));
        in_home.filter(|folder| path.is_none() && has_component(folder)).ok_or(format!(
            "warning: an MPI program will not use bytelane, as there is no \
             ../lib/openmpi/{COMPONENT} beside this command; use the one that \
             scripts/install PREFIX installs, or set {PATH}"
        ))?
    };
    if let Some(own) = Some(folder.join(PARAMETERS)).filter(|own| own.is_file()) {
        let files = files.iter().chain([&own]).map(|file| file.display());
        variables.push((FIRST_FILES, join(files, ",")));
    }
    Ok(variables)
}

fn installed_folder() -> Option<PathBuf> {
    Some(env::current_exe().ok()?.parent()?.parent()?.join("lib/openmpi"))
}

/// In the order of their precedence. Open MPI complains of a first file that is missing, so those
/// that it would pass over are left out.
pub fn users_files() -> Vec<PathBuf> {
    let named = |variable| {
        let list = env::var(variable).ok()?;
        Some(Vec::from_iter(list.split(',').filter(|it| !it.is_empty()).map(PathBuf::from)))
    };
    let in_home = || Vec::from_iter(env::home_dir().map(|it| it.join(".openmpi/mca-params.conf")));
    let usual = named("OMPI_MCA_mca_base_param_files").unwrap_or_else(in_home);
    let usual = usual.into_iter().filter_map(|file| file.canonicalize().ok());
    named(FIRST_FILES).into_iter().flatten().chain(usual).collect()
}

fn sets_path(file: &Path) -> bool {
    let text = fs::read_to_string(file).unwrap_or_default();
    text.lines().any(|line| !line.trim_start().starts_with('#') && line.contains("component_path"))
}
