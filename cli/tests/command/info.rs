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

#[test]
fn an_instance_type_shows_its_decisions_under_the_users_settings() {
    let mut command = bytelane("info --json --instance-type P5en.48xlarge");
    command.envs([("BYTELANE_NCCL_LATENCY", "20us"), ("NCCL_BUFFSIZE", "4096")]);
    let found = &json(command)["platform"];
    assert_eq!(found["latency_us"], 20.0);
    assert_eq!([&found["protocol"], &found["write_order"]], ["RDMA", "assumed"]);
    let variables = &found["variables"];
    assert_eq!(variables["NCCL_NETDEVS_POLICY"], json!({"value": "max:1", "condition": null}));
    assert_eq!(variables["NCCL_NVLS_ENABLE"]["condition"], "before NCCL 2.18.5");
    assert_eq!(variables["NCCL_BUFFSIZE"], Value::Null);

    let neuron = run(bytelane("info --instance-type trn1.32xlarge"));
    let text = &neuron.assert_success().stdout;
    assert!(text.contains("Native RDMA writes     required") && !text.contains("Sets "), "{text}");
    assert!(run(bytelane("info --instance-type p5")).stderr.contains("such as p5.48xlarge"));
}
