//! Finds the programs in a command line for `mpirun`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use clap::CommandFactory;

/// `--profile`, and the options of Open MPI 4 and 5 that take a value. One dash or two serve.
const ONE_VALUE: &str = "profile n np c N x H host hostfile machinefile default-hostfile add-host \
    add-hostfile am tune wd wdir path prefix timeout stdin xterm xml-file output output-filename \
    report-pid report-uri report-events launch-agent exec-agent preload-files hnp ompi-server \
    dvm-uri cf cartofile rf rankfile npernode npersocket ppr map-by rank-by bind-to cpu-list \
    cpu-set cpus-per-proc cpus-per-rank debugger max-restarts max-vm-size personality sstore-load \
    display runtime-options forward-signals tmpdir pset with-ft memory-alloc-kinds app \
    gtool spawn-timeout wait-to-connect num-connect-retries namespace pid";
pub const TWO_VALUES: &str = "mca gmca omca gomca prtemca pmixmca gpmixmca";

/// With these, mpirun needs no program on its command line.
const WITHOUT_PROGRAM: &str = "app version V help h";

/// What stands between the colons of a command line.
#[derive(Debug, Default, PartialEq)]
pub struct Application {
    pub for_mpirun: Vec<Flag>,
    pub for_exec: Vec<OsString>,
    pub command: Vec<OsString>,
}

/// An option, and its values.
#[derive(Debug, PartialEq)]
pub struct Flag(pub Vec<OsString>);

impl Flag {
    /// `names` have spaces between them.
    pub fn is(&self, names: &str) -> bool {
        lists(names, name_of(&self.0[0].to_string_lossy()))
    }

    /// Its last, whether that follows a space or an equals sign.
    pub fn value(&self) -> &OsStr {
        match &self.0[..] {
            [only] => OsStr::from_bytes(
                only.as_bytes().splitn(2, |&byte| byte == b'=').nth(1).unwrap_or_default(),
            ),
            words => &words[words.len() - 1],
        }
    }
}

impl Application {
    /// Those of its options for mpirun that have one of the `names`.
    pub fn flags(&self, names: &str) -> impl Iterator<Item = &Flag> {
        self.for_mpirun.iter().filter(move |flag| flag.is(names))
    }

    pub fn value(&self, names: &str) -> Option<&OsStr> {
        self.flags(names).last().map(Flag::value)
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
        let own = exec.get_arguments().find(is_named);
        let values = match own {
            _ if option == "--" => {
                words = &words[1..];
                break;
            }
            _ if option.contains('=') => 0,
            Some(own) => own.get_action().takes_values().into(),
            None if lists(TWO_VALUES, name) => 2,
            None => lists(ONE_VALUE, name).into(),
        };
        ensure!(values < words.len(), "{option} lacks its value");
        let (flag, rest) = words.split_at(1 + values);
        match own {
            Some(_) => application.for_exec.extend_from_slice(flag),
            None => application.for_mpirun.push(Flag(flag.to_vec())),
        }
        words = rest;
    }
    ensure!(
        !words.is_empty() || application.value(WITHOUT_PROGRAM).is_some(),
        "there is no program to run; try `bytelane run -n 2 ./app`"
    );
    Ok(Application { command: words.to_vec(), ..application })
}

fn name_of(option: &str) -> &str {
    option.trim_start_matches('-').split('=').next().unwrap_or_default()
}

pub fn lists(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn words(text: &str) -> Vec<OsString> {
        text.split_whitespace().map(Into::into).collect()
    }

    #[test]
    fn options_are_told_from_programs() {
        let line =
            "-np 2 --threads 4 --mca a b --tag-output --no-gpus -x V app --smt 1 : -n 1 -- -b";
        let application = |for_mpirun: &str, for_exec, command| Application {
            for_mpirun: for_mpirun.split(',').map(|flag| Flag(words(flag))).collect(),
            for_exec: words(for_exec),
            command: words(command),
        };
        assert_eq!(
            parse(&words(line)).unwrap(),
            [
                application(
                    "-np 2,--mca a b,--tag-output,-x V",
                    "--threads 4 --no-gpus",
                    "app --smt 1"
                ),
                application("-n 1", "", "-b")
            ]
        );
    }

    /// Its help has lines such as `-wd|--wd <arg0>  Synonym`, or in version 5 `|--wd <arg0>  |`.
    #[test]
    fn every_option_that_mpirun_lists_has_its_values() {
        let help = bytelane_tests::mpirun()
            .args(["--allow-run-as-root", "--help", "all"])
            .output()
            .unwrap();
        let (mut count, help) = (0, String::from_utf8_lossy(&help.stdout));
        for line in
            help.lines().filter(|line| line.starts_with(['-', '|']) || line.starts_with("   -"))
        {
            let names = line.trim_start_matches([' ', '|']).split(' ').next().unwrap();
            for name in names
                .split('|')
                .filter(|it| it.starts_with('-') && !it.contains("help") && *it != "-h")
            {
                let line = format!("{name}{} app", " value".repeat(line.matches("<arg").count()));
                assert_eq!(parse(&words(&line)).unwrap()[0].command, ["app"], "{line}");
                count += 1;
            }
        }
        assert!(count > 100 || bytelane_tests::is_open_mpi_5(), "{help}");
    }
}
