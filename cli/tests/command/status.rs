//! Which jobs `bytelane status` finds. The verdicts are tested among the hardships.

use std::fs;
use std::process::Command;

use bytelane_tests::{Outcome, TwoHosts, c_program, installed_command, skip};
use serde_json::{Value, json};

use crate::run::run;
use crate::run_job::ENVIRONMENT;

/// Runs `script` on a host that has no other job. `start NAME` starts one that waits for `NAME/stop`.
fn on_own_host(script: &str) -> Option<Outcome> {
    let (hosts, folder) = (TwoHosts::or_skip()?, tempfile::tempdir().unwrap());
    fs::copy(installed_command().unwrap(), folder.path().join("bytelane")).unwrap();
    let start = r#"start() {
        mkdir $1; cp $WAITS $1/$1; $INSTALLED run -n 2 --wdir $1 ./$1 straggler >&2 &
        until [ -e $1/waiting-0 ]; do sleep 0.02; done
    }"#;
    let mut command = hosts.around(Command::new("sh").args(["-c", &format!("{start}\n{script}")]));
    command.current_dir(&folder).envs(ENVIRONMENT).env("WAITS", c_program("waits"));
    command.env("INSTALLED", installed_command().unwrap());
    Some(run(command))
}

fn programs(outcome: &Outcome) -> Value {
    let documents =
        serde_json::Deserializer::from_str(&outcome.assert_success().stdout).into_iter::<Value>();
    let of_document = |document: Value| {
        let mut names = Vec::from_iter(
            document["jobs"].as_array().unwrap().iter().map(|job| job["program"].to_string()),
        );
        names.sort();
        names.concat().replace('"', "")
    };
    documents.map(|document| of_document(document.unwrap())).collect()
}

#[test]
fn a_job_is_chosen_by_its_program_its_launcher_or_its_id() {
    let script = r#"ask() { ./bytelane status --json "$@"; }
        ask; start one; start two; ask; ask ./one; ask $!
        ask $(./bytelane status | sed -n 's/.*Job \(.*\): one, 2 ranks on 2 hosts/\1/p')
        ask absent; ask --watch two >watched & watcher=$!
        until [ -s watched ]; do sleep 0.02; done
        mkdir one/stop two/stop; wait; head -n 1 watched"#;
    let Some(outcome) = on_own_host(script) else { return };
    assert_eq!(programs(&outcome), json!(["", "onetwo", "one", "two", "one", "two"]), "{outcome}");
    assert!(outcome.stderr.contains("none of your jobs on this node is \"absent\""), "{outcome}");
}

/// The plain request, in CBOR, stands for a client that does not check whose socket it has reached.
#[test]
#[ignore = "it needs root; scripts/test runs it"]
fn another_user_learns_nothing_as_root() {
    if !rustix::process::geteuid().is_root() {
        return skip("only root can become another user");
    }
    let script = r#"start one; chmod 755 .
        name=$(grep -om 1 'bytelane-status-.*' /proc/net/unix)
        ask() { printf hIdentity | "$@" socat -t 5 - "ABSTRACT-CONNECT:$name" | wc -c; }
        other="setpriv --reuid 12345 --regid 12345 --clear-groups"
        [ $(ask env) -gt 0 ] && [ $(ask $other) = 0 ] && $other ./bytelane status --json && ./bytelane status --json
        mkdir one/stop; wait"#;
    on_own_host(script)
        .inspect(|outcome| assert_eq!(programs(outcome), json!(["", "one"]), "{outcome}"));
}
