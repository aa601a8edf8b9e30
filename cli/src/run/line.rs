//! Finds the programs in a command line for `mpirun`.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use clap::CommandFactory;

/// The options of Open MPI 4 and 5 that take a value, less their dashes, of which one or two serve.
const ONE_VALUE: &str = "n np c N x H host hostfile machinefile default-hostfile add-host \
    add-hostfile am tune wd wdir path prefix timeout stdin xterm xml-file output output-filename \
    report-pid report-uri report-events launch-agent exec-agent preload-files hnp ompi-server \
    dvm-uri cf cartofile rf rankfile npernode npersocket ppr map-by rank-by bind-to cpu-list \
    cpu-set cpus-per-proc cpus-per-rank debugger max-restarts max-vm-size personality sstore-load \
    display runtime-options forward-signals tmpdir pset with-ft memory-alloc-kinds";
const TWO_VALUES: &str = "mca gmca omca gomca prtemca pmixmca gpmixmca";

const BINDING_OPTIONS: &str = "bind-to bind-to-core bind-to-socket rf rankfile cpu-list cpu-set \
    cpus-per-proc cpus-per-rank";
pub const BINDING_PARAMETERS: [&str; 5] = [
    "hwloc_base_binding_policy",
    "hwloc_base_cpu_list",
    "rmaps_rank_file_path",
    // Open MPI 5's.
    "hwloc_default_binding_policy",
    "hwloc_default_cpu_list",
];

/// What stands between the colons of a command line.
#[derive(Debug, Default, PartialEq)]
pub struct Application {
    pub for_mpirun: Vec<OsString>,
    pub for_exec: Vec<OsString>,
    pub command: Vec<OsString>,
}

impl Application {
    pub fn binds(&self) -> bool {
        let has_binding = |word: &OsString| {
            let word = word.to_string_lossy().to_lowercase();
            let is_option = word.starts_with('-') && lists(BINDING_OPTIONS, name_of(&word));
            is_option || word.contains(":pe=") || word.contains(",pe=")
        };
        self.for_mpirun.iter().any(has_binding) || BINDING_PARAMETERS.iter().any(|it| self.sets(it))
    }

    pub fn sets(&self, parameter: &str) -> bool {
        self.for_mpirun.iter().any(|word| word == parameter)
    }
}

pub fn parse(line: &[OsString]) -> Result<Vec<Application>> {
    line.split(|word| word == ":").map(parse_application).collect()
}

fn parse_application(mut words: &[OsString]) -> Result<Application> {
    let (mut application, bytelane) = (Application::default(), crate::Command::command());
    let exec = bytelane.find_subcommand("exec").expect("it is a subcommand");
    while let Some(option) =
        words.first().map(|it| it.to_string_lossy()).filter(|it| it.starts_with('-'))
    {
        let name = name_of(&option);
        let is_named = |arg: &&clap::Arg| {
            arg.get_long_and_visible_aliases().is_some_and(|it| it.contains(&name))
        };
        let (list, values) = match exec.get_arguments().find(is_named) {
            _ if option == "--" => {
                words = &words[1..];
                break;
            }
            _ if name == "app" => {
                bail!("--app hides the programs; list them between colons instead")
            }
            Some(own) => (&mut application.for_exec, own.get_action().takes_values().into()),
            None if lists(TWO_VALUES, name) => (&mut application.for_mpirun, 2),
            None => (&mut application.for_mpirun, lists(ONE_VALUE, name).into()),
        };
        let length = 1 + if option.contains('=') { 0 } else { values };
        ensure!(length <= words.len(), "{option} lacks its value");
        list.extend_from_slice(&words[..length]);
        words = &words[length..];
    }
    ensure!(!words.is_empty(), "there is no program to run; try `bytelane run -n 2 ./app`");
    Ok(Application { command: words.to_vec(), ..application })
}

fn name_of(option: &str) -> &str {
    option.trim_start_matches('-').split('=').next().unwrap_or_default()
}

fn lists(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<OsString> {
        text.split_whitespace().map(Into::into).collect()
    }

    #[test]
    fn options_are_told_from_programs() {
        let line =
            "-np 2 --threads 4 --mca a b --tag-output --no-gpus -x V app --smt 1 : -n 1 -- -b";
        let application = |for_mpirun, for_exec, command| Application {
            for_mpirun: words(for_mpirun),
            for_exec: words(for_exec),
            command: words(command),
        };
        assert_eq!(
            parse(&words(line)).unwrap(),
            [
                application(
                    "-np 2 --mca a b --tag-output -x V",
                    "--threads 4 --no-gpus",
                    "app --smt 1"
                ),
                application("-n 1", "", "-b")
            ]
        );
    }

    #[test]
    fn a_binding_is_noticed_only_among_mpiruns_options() {
        for (line, binds) in [
            ("--bind-to core app", true),
            ("--map-by ppr:2:socket:PE=4 app", true),
            ("-mca hwloc_base_binding_policy none app", true),
            ("--prtemca hwloc_default_binding_policy core app", true),
            ("--map-by node app --bind-to core", false),
        ] {
            assert_eq!(parse(&words(line)).unwrap()[0].binds(), binds, "{line}");
        }
    }
}
