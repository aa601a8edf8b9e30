//! `bytelane info`.

use bytelane::settings::TABLE;
use serde_json::{Value, json};

use crate::run::{bytelane, json, run};

fn info_with(variable: &str, value: &str) -> Value {
    let mut command = bytelane("info --json");
    command.env(variable, value);
    json(command)
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|item| item["name"] == name).expect(name)
}

#[test]
fn every_transport_does_everything() {
    let info = json(bytelane("info --json"));
    assert_eq!(info["launcher"], "none");
    assert_eq!(info["devices"]["without_threads"], 1);
    let everything = json!(["short messages", "long messages", "atomics", "put and get"]);
    for name in ["self", "shm", "fabric"] {
        assert_eq!(named(&info["transports"], name)["operations"], everything, "{info:#}");
    }
}

#[test]
fn the_fabric_names_its_choice_or_says_why_it_has_none() {
    let fabric = |interfaces| {
        named(&info_with("BYTELANE_INTERFACES", interfaces)["transports"], "fabric").clone()
    };
    assert!(fabric("lo")["details"].as_str().unwrap().contains(" on lo; "), "{}", fabric("lo"));
    let absent = fabric("absent0");
    assert_eq!(absent["available"], false);
    assert!(
        absent["details"].as_str().unwrap().contains("BYTELANE_INTERFACES=absent0"),
        "{absent}"
    );
}

#[test]
fn a_setting_shows_its_source_and_its_effect() {
    let info = info_with("BYTELANE_SINGLE_COPY", "off");
    let setting = named(&info["settings"], "single_copy");
    assert_eq!([&setting["value"], &setting["source"]], ["off", "environment"]);
    assert_eq!(named(&info["settings"], "spin")["source"], "default");
    let details = named(&info["transports"], "shm")["details"].as_str().unwrap();
    assert!(details.contains("two copies"), "{details}");
    assert_eq!(info_with("BYTELANE_DEVICES", "3")["devices"]["with_threads"], 3);
}

#[test]
fn the_text_lists_every_setting_and_suggests_one_for_a_misspelt_name() {
    let mut command = bytelane("info");
    command.env("BYTELANE_EAGER_LIMT", "8k");
    let outcome = run(command);
    let text = &outcome.assert_success().stdout;
    for setting in TABLE {
        assert!(text.contains(&format!("{}={}", setting.variable(), setting.default)), "{text}");
    }
    assert!(text.contains("did you mean BYTELANE_EAGER_LIMIT?"), "{text}");
}
