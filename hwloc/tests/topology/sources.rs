//! Where this node's topology comes from. It is loaded once, so each case takes a process.

use std::ffi::CStr;
use std::process::Command;
use std::{env, thread};

use bytelane_hwloc::{Source, Topology};

use crate::machine::{Machine, NVIDIA};

const INSIDE: &str = "HWLOC_TEST_INSIDE";

/// Starts the calling test again, with `variables`. Returns true in that process.
fn in_own_process(variables: &[(&str, &str)]) -> bool {
    if env::var_os(INSIDE).is_some() {
        return true;
    }
    let mut command = Command::new("timeout");
    command.arg("30").arg(env::current_exe().unwrap()).arg("--exact");
    command.arg(thread::current().name().unwrap()).env(INSIDE, "1").envs(variables.to_vec());
    let output = command.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    false
}

fn from_launcher(values: &[(&CStr, &str)]) -> &'static Topology {
    let value = |key| values.iter().find(|pair| pair.0 == key).map(|pair| pair.1.into());
    Topology::current_from_launcher(value).unwrap()
}

#[test]
fn each_source_falls_back_to_the_next() {
    if !in_own_process(&[("CUDA_VISIBLE_DEVICES", "")]) {
        return;
    }
    let xml = Machine::regular(1, 512, &[&[NVIDIA]]).xml();
    let node = from_launcher(&[
        (c"pmix.hwlocfile", "/nonexistent"),
        (c"pmix.hwlocaddr", "4096"),
        (c"pmix.hwlocsize", "4096"),
        (c"pmix.hwlocxml2", &xml[..xml.len() - "</topology>\n".len()]),
        (c"pmix.ltopo", &xml),
    ]);
    assert_eq!(*node.source(), Source::LauncherXml(c"pmix.ltopo"));
    for (at, cause) in ["cannot be mapped", "truncated", "none is offered"].iter().enumerate() {
        assert!(node.notes()[at].contains(cause), "{:?}", node.notes());
    }
    assert_eq!(node.gpus(), []);
    assert!(std::ptr::eq(node, Topology::current().unwrap()));
}

#[test]
fn discovery_comes_last() {
    if in_own_process(&[]) {
        let node = from_launcher(&[]);
        assert_eq!(*node.source(), Source::Discovery);
        assert_eq!(node.notes().iter().filter(|it| it.ends_with("none is offered")).count(), 4);
        assert!(bytelane_hwloc::binding().unwrap().intersects(node.allowed_cpus()));
    }
}

#[test]
fn the_users_description_comes_first() {
    if in_own_process(&[("HWLOC_SYNTHETIC", "core:3 pu:1")]) {
        let node = from_launcher(&[(c"pmix.hwlocxml2", &Machine::regular(1, 1, &[]).xml())]);
        assert_eq!(node.allowed_cpus().to_string(), "0-2");
    }
}

#[test]
fn the_users_missing_file_is_not_passed_over() {
    if in_own_process(&[("HWLOC_XMLFILE", "/nonexistent")]) {
        crate::assert_refused(Topology::current(), "/nonexistent: No such file");
    }
}
