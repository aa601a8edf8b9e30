//! `bytelane topo` and `bytelane place`, on made-up machines and on this one.

use std::fs;
use std::process::Command;

use bytelane_hwloc::IndexSet;
use bytelane_tests::find_or_skip;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::exec::PRINT_CPUS;
use crate::machine::{EFA, ETHERNET, Machine, NVIDIA};
use crate::run::{PROGRAM, assert_refused, bytelane, describe, json, run, sorted_lines};

fn machine() -> NamedTempFile {
    describe(&Machine::regular(2, 2, &[&[NVIDIA, EFA, ETHERNET]]))
}

fn on(file: &NamedTempFile, arguments: &str) -> Command {
    let mut command = bytelane(arguments);
    command.arg("--topology").arg(file.path());
    command
}

#[track_caller]
fn printed(command: Command) -> String {
    run(command).assert_success().stdout.clone()
}

#[test]
fn topo_prints_the_tree_and_the_distances() {
    let text = printed(on(&machine(), "topo"));
    let tree = "
Package 1
  NUMA node 1: 0 GiB, CPUs 2-3,6-7, cores: 2
    Host bridge to 0002:00
      PCI bridge to 0002:02
        GPU 0002:03:00.0  10de:2330
        NIC 0002:04:00.0  EFA
        NIC 0002:05:00.0  Ethernet
";
    let distances = "
              0001:04:00.0  0002:04:00.0
0001:03:00.0  switch (2)    node
0002:03:00.0  node          switch (2)
";
    assert!(text.contains(tree) && text.ends_with(distances), "{text}");
}

#[test]
fn visibility_applies_to_this_node_and_not_to_a_file() {
    let file = machine();
    let (mut named, mut live) = (on(&file, "topo --json"), bytelane("topo --json"));
    named.env("CUDA_VISIBLE_DEVICES", "1");
    live.env("CUDA_VISIBLE_DEVICES", "1").env("HWLOC_XMLFILE", file.path());
    let count = |command| json(command)["gpus"].as_array().unwrap().len();
    assert_eq!((count(named), count(live)), (2, 1));
}

#[test]
fn bound_ranks_are_told_what_they_share() {
    let Some(mpirun) = find_or_skip("mpirun.openmpi", "openmpi-bin") else { return };
    let mut command = Command::new(mpirun);
    command.args(["--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo", "-n", "1"]);
    command.args(["--bind-to", "hwthread", PROGRAM, "topo", "--json"]);
    let process = &json(command)["process"];
    let shares = process["shares"][0].as_array().unwrap();
    assert_eq!((&shares[0], shares.last().unwrap()), (&json!("node"), &json!("hardware thread")));
    assert!(process["binding"].as_str().unwrap().parse::<u32>().is_ok(), "{process}");
}

#[test]
fn a_plan_comes_in_every_form() {
    let file = machine();
    let rank = &json(on(&file, "place --ranks 2 --json"))["ranks"][1];
    assert_eq!(
        json!(["rank", "cpus", "numa", "gpus", "nics"].map(|field| &rank[field])),
        json!([1, "2-3,6-7", [1], ["0002:03:00.0"], ["0002:04:00.0"]])
    );
    for (form, expected) in [
        ("", "1     2-3,6-7  1     0002:03:00.0  0002:04:00.0  CPUs on the GPU's NUMA node;"),
        ("--slurm", "mask_cpu:0x33,0xcc\n"),
        ("--rankfile --host n7", "rank 0=n7 slot=0-1\nrank 1=n7 slot=2-3\n"),
        ("--rankfile --smt 1", "--use-hwthread-cpus --rankfile FILE\nrank 0=localhost slot=0,2\n"),
    ] {
        let text = printed(on(&file, &format!("place -n 2 {form}")));
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn mpirun_binds_as_the_rankfile_says() {
    let Some(mpirun) = find_or_skip("mpirun.openmpi", "openmpi-bin") else { return };
    let (file, text) = (NamedTempFile::new().unwrap(), printed(bytelane("place -n 2 --rankfile")));
    fs::write(&file, &text).unwrap();
    let advice = text.split_whitespace().skip(2).take_while(|word| *word != "FILE");
    let mut command = Command::new(mpirun);
    command.args(["--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo"]).args(advice);
    command.arg(file.path()).args(["sh", "-c", &format!("echo $PMIX_RANK {PRINT_CPUS}")]);
    let plan = json(bytelane("place -n 2 --json"));
    let cpus = |rank: usize| plan["ranks"][rank]["cpus"].as_str().unwrap().parse::<IndexSet>();
    let expected = [0, 1].map(|rank| format!("{rank} {}", cpus(rank).unwrap()));
    assert_eq!(sorted_lines(&run(command)), expected);
}

#[test]
fn the_picture_shows_each_device_and_keeps_names_as_text() {
    let (file, picture) = (machine(), NamedTempFile::new().unwrap());
    let gpu = format!("{NVIDIA} [0000:0000] 00\">");
    let named = format!("{gpu}<info name=\"PCIDevice\" value=\"&lt;b&gt; &amp; co\"/>");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace(&gpu, &named)).unwrap();
    let mut command = on(&file, "place -n 4");
    command.arg("--svg").arg(picture.path());
    printed(command);
    let svg = fs::read_to_string(picture).unwrap();
    let document = roxmltree::Document::parse(&svg).unwrap();
    for label in ["Rank 3: CPUs 3,7", "GPU 0002:03:00.0, ranks 2-3: <b> & co", "NUMA node 1"] {
        assert!(document.descendants().any(|node| node.text() == Some(label)), "{label}: {svg}");
    }
}

#[test]
fn bad_input_is_explained() {
    for (arguments, explanation) in [
        ("topo --topology /nonexistent", "/nonexistent: No such file"),
        ("topo --topology /dev/null", "it is empty"),
        ("topo --topology /dev/zero", "larger than the limit"),
        ("topo --kfd /nonexistent", "whole copy of /sys/class/kfd"),
        ("topo --synthetic socket", "no description"),
        ("topo --instance-type p5", "no EC2 instance type"),
        ("place -n 0", "1 to 8192 ranks"),
        ("place -n 1 --cpus 3-1", "no list of indexes"),
        ("place -n 1 --svg /nonexistent/a.svg", "cannot write"),
        ("place -n 1 --rankfile --host a=b", "a host name has"),
    ] {
        assert_refused(bytelane(arguments), explanation);
    }
}
