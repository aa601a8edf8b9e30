//! `bytelane completions` and `bytelane man`.

use std::process::Command;

use crate::run::{PROGRAM, assert_refused, bytelane, run, sorted_lines};

#[test]
fn bash_completes_subcommands_and_their_options() {
    let script = r#"source <("$0" completions Bash)
        COMP_WORDS=(bytelane pl) COMP_CWORD=1; _bytelane bytelane pl bytelane; echo $COMPREPLY
        COMP_WORDS=(bytelane topo --k) COMP_CWORD=2; _bytelane bytelane --k topo; echo $COMPREPLY"#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script, PROGRAM]);
    assert_eq!(sorted_lines(&run(bash)), ["--kfd", "place"]);
    assert_refused(bytelane("completions csh"), "bash, elvish, fish, powershell, zsh");
}

#[test]
fn the_man_page_has_each_subcommand_with_its_options() {
    let outcome = run(bytelane("man"));
    let sections = Vec::from_iter(outcome.assert_success().stdout.split("\n.SH "));
    for (name, text) in [("RUN", "go to mpirun"), ("TOPO", r"\-\-kfd"), ("BENCH", r"\-\-size")] {
        let heading = format!("\"BYTELANE {name}\"");
        let section = sections.iter().find(|section| section.starts_with(&heading)).expect(name);
        assert!(section.contains(text), "{section}");
    }
}
