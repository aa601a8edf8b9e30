//! The MCA parameters that the user has given Open MPI, wherever they were given.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::line::{Application, TWO_VALUES, lists};
use crate::exec::mca;

const PREFIXES: [&str; 2] = ["OMPI_MCA_", "PRTE_MCA_"];

/// By name.
#[derive(Default)]
pub struct Parameters(BTreeMap<String, String>);

impl Parameters {
    /// Each place overrides those before it, as in Open MPI.
    pub fn of_the_user(applications: &[Application]) -> Self {
        let mut parameters = Self::default();
        let flags = |names| applications.iter().flat_map(move |it| it.flags(names));
        let for_launcher = env::home_dir().map(|home| home.join(".prte/mca-params.conf"));
        for file in for_launcher.into_iter().chain(mca::users_files().into_iter().rev()) {
            parameters.read(&file);
        }
        for flag in flags("am tune") {
            flag.value()
                .to_string_lossy()
                .rsplit(',')
                .for_each(|file| parameters.read(file.as_ref()));
        }
        for (name, value) in env::vars_os() {
            parameters.take_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        for flag in flags("x") {
            flag.value()
                .to_string_lossy()
                .split_once('=')
                .inspect(|(name, value)| parameters.take_variable(name, value));
        }
        for flag in flags(TWO_VALUES).filter(|flag| flag.0.len() == 3) {
            parameters.set(&flag.0[1].to_string_lossy(), &flag.value().to_string_lossy());
        }
        parameters
    }

    /// Those of the installation that has this `mpirun`.
    pub fn of_the_site(mpirun: &Path) -> Self {
        let own_prefix = || Some(mpirun.canonicalize().ok()?.ancestors().nth(2)?.into());
        let prefix =
            env::var_os("OPAL_PREFIX").map(PathBuf::from).or_else(own_prefix).unwrap_or_default();
        let usual =
            if prefix == Path::new("/usr") { "/etc/openmpi".into() } else { prefix.join("etc") };
        let folder = env::var_os("OPAL_SYSCONFDIR").map_or(usual, PathBuf::from);
        let mut parameters = Self::default();
        parameters.read(&folder.join("openmpi-mca-params.conf"));
        parameters
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.trim().into(), value.trim().trim_matches(['"', '\'']).into());
    }

    fn take_variable(&mut self, name: &str, value: &str) {
        PREFIXES
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix))
            .inspect(|name| self.set(name, value));
    }

    /// A line is `name = value`, or options as on a command line.
    fn read(&mut self, file: &Path) {
        let text = fs::read(file).unwrap_or_default();
        for line in String::from_utf8_lossy(&text).lines().map(str::trim) {
            if line.starts_with('-') {
                let words = Vec::from_iter(line.split_whitespace());
                let flags =
                    words.windows(3).filter(|it| lists(TWO_VALUES, it[0].trim_start_matches('-')));
                flags.for_each(|flag| self.set(flag[1], flag[2]));
            } else if let Some((name, value)) =
                line.split_once('=').filter(|_| !line.starts_with('#'))
            {
                self.set(name, value);
            }
        }
    }
}
