//! `bytelane run --profile` and `bytelane profile`.

use std::fs;
use std::path::Path;
use std::process::Command;

use bytelane_status::{Flow, Identity, Profile};
use bytelane_tests::{TwoHosts, c_program, installed_command};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::run::{assert_refused, bytelane, run};
use crate::run_job::{ENVIRONMENT, bytelane_run};

/// Runs `script` in `folder`. There `$RUN` starts jobs, and `$WAITS` is the program.
fn shell(folder: &Path, script: &str, hosts: Option<TwoHosts>) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]);
    let mut command = hosts.map(|hosts| hosts.around(&shell)).unwrap_or(shell);
    let launcher = format!("{} run --oversubscribe", installed_command().unwrap().display());
    command
        .current_dir(folder)
        .envs(ENVIRONMENT)
        .env("RUN", launcher)
        .env("WAITS", c_program("waits"));
    command
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn names_in(folder: &TempDir) -> Vec<String> {
    let names =
        fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    names.filter(|name| !name.starts_with("waiting-") && name != "stop").collect()
}

/// The page is XML too, so a parser can tell text from markup.
fn text_of(page: &str) -> String {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(page, options).unwrap();
    let is_outside = |it: &roxmltree::Node<'_, '_>| {
        ["script", "b", "link", "img"].contains(&it.tag_name().name())
    };
    assert!(!document.descendants().any(|it| is_outside(&it)));
    document.descendants().filter(roxmltree::Node::is_text).filter_map(|it| it.text()).collect()
}

const AWAIT_WAITERS: &str = "until [ -e waiting-3 ]; do sleep 0.02; done; sleep 1";

#[test]
fn a_straggler_is_found_on_one_host_and_on_two() {
    for hosts in [Some(None), TwoHosts::or_skip().map(Some)].into_iter().flatten() {
        let folder = TempDir::new().unwrap();
        let script = format!(
            "({AWAIT_WAITERS}; sleep 1; mkdir stop) & $RUN -n 4 --profile 'a b.JSON' $WAITS straggler"
        );
        run(shell(folder.path(), &script, hosts)).assert_success();
        assert_eq!(names_in(&folder), ["a b.JSON"]);
        let job = read_json(&folder.path().join("a b.JSON"));
        assert!(
            job["advice"][0].as_str().is_some_and(|it| it.starts_with("Others wait for rank 3,")),
            "{job:#}"
        );
        assert_eq!(
            (&job["calls"][0]["call"], &job["collectives"]["allreduce"]["count"]),
            (&json!("allreduce"), &json!(4))
        );
        assert!(
            job["sizes"]
                .as_array()
                .unwrap()
                .contains(&json!({ "up_to": 1 << 20, "count": 4, "bytes": 4 << 20 }))
        );
        let heavy = job["traffic"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["amount"].as_u64().unwrap() >> 20 > 0);
        let heavy = Vec::from_iter(heavy.map(|it| {
            [&it["from"], &it["to"], &json!(it["amount"].as_u64().unwrap() >> 20)].map(Value::clone)
        }));
        assert_eq!(json!(heavy), json!([[0, 3, 1], [1, 2, 1], [2, 1, 1], [3, 0, 1]]));
    }
}

#[test]
fn a_job_that_is_ended_leaves_its_page_and_mpiruns_status() {
    let folder = TempDir::new().unwrap();
    let status = |line: &str| {
        let script = format!(
            "rm -rf waiting-*; $RUN {line} -n 4 $WAITS requests & {AWAIT_WAITERS}; kill $!; wait $!"
        );
        run(shell(folder.path(), &script, None)).status.unwrap().code()
    };
    assert_eq!(status("--profile=p.html"), status(""));
    let text = text_of(&fs::read_to_string(folder.path().join("p.html")).unwrap());
    assert!(
        text.contains("ended early for ranks 0-3") && text.contains(r#"receive on "<b>halo"#),
        "{text}"
    );

    let outcome = run(shell(folder.path(), "$RUN -n 1 --profile q.html sh -c 'exit 7'", None));
    assert!(
        outcome.status.unwrap().code() == Some(7) && outcome.stderr.contains("no profile"),
        "{outcome}"
    );
    assert_eq!(names_in(&folder), ["p.html"]);
}

#[test]
fn a_file_that_cannot_be_written_is_refused_before_the_launch() {
    assert_refused(bytelane_run("-n 1 --profile p.txt true"), "end its name in .html or .json");
    assert_refused(
        bytelane_run("-n 1 --profile /absent/p.html true"),
        "choose a folder that exists",
    );
}

/// 1,024 ranks on 16 hosts, less the last. Each sends a GiB to its like on the next host.
fn simulate(folder: &Path) {
    for rank in 0..1023 {
        let (host, program) = (format!("<b>node{}", rank / 64), "<script>&".into());
        let path = "shm, private ring, two copies (denied)".into();
        let profile = Profile {
            format: Profile::FORMAT,
            identity: Identity { job: 1, rank, size: 1024, host, program, pid: 1 },
            is_complete: true,
            seconds: 10.0,
            flows: vec![Flow {
                rank: (rank + 64) % 1024,
                sent: 1 << 30,
                fallbacks: 1,
                path,
                ..Flow::default()
            }],
            ..Profile::default()
        };
        profile.write(folder).unwrap();
    }
}

#[test]
fn the_files_of_a_large_job_make_a_small_page() {
    let folder = TempDir::new().unwrap();
    let command = || {
        let mut command = bytelane("profile . --output p.html");
        command.current_dir(&folder);
        command
    };
    assert_refused(command(), "has no rank's profile");
    simulate(folder.path());
    run(command()).assert_success();
    let page = fs::read_to_string(folder.path().join("p.html")).unwrap();
    assert!(page.len() < 200_000);
    for part in [
        "<script>&",
        "no figures from rank 1023",
        "Heavy pairs are on different hosts",
        "two copies (denied).",
    ] {
        assert!(text_of(&page).contains(part), "{part}");
    }

    let identity = Identity { job: 1, rank: 5, size: 2, ..Identity::default() };
    for (format, cause) in
        [(Profile::FORMAT, "1-5.cbor\": it is damaged"), (99, "its format is 99")]
    {
        Profile { format, identity: identity.clone(), ..Profile::default() }
            .write(folder.path())
            .unwrap();
        assert_refused(command(), cause);
    }
    assert_eq!(fs::read_to_string(folder.path().join("p.html")).unwrap(), page);
}
