//! Files and descriptions that are damaged, or only written differently.

use std::fs;
use std::path::Path;

use bytelane_hwloc::{Options, Topology};

use crate::assert_refused;
use crate::machine::{EFA, Machine, NVIDIA};

fn xml() -> String {
    Machine::regular(2, 1, &[&[NVIDIA, EFA]]).xml()
}

#[test]
fn an_unusable_file_is_named_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let (path, xml) = (folder.path().join("node.xml"), xml());
    assert_refused(Topology::from_file(&path), "node.xml: No such file");
    assert_refused(Topology::from_file(folder.path()), "Is a directory");
    assert_refused(Topology::from_file(Path::new("/dev/zero")), "larger than the limit");
    let deep = format!("<topology>{}", "<a>".repeat(100_000));
    for (text, explanation) in [
        ("", "node.xml: it is empty"),
        ("Machine (24GB total)", "it is no XML"),
        ("<system version=\"1\"/>", "instead of hwloc's <topology>"),
        ("<topology version=\"2.0\"/>", "without any object"),
        (xml.trim_end_matches("</topology>\n"), "truncated"),
        (&xml.replace("\"2.0\"", "\"9.0\""), "XML format 9, which is too new"),
        (&xml.replacen("cpuset=\"0x", "cpuset=\"x", 1), "at line 3, cpuset \"x0000000f\""),
        (&xml.replace("\"PU\" os_index=\"1", "\"PU\" os_index=\"99999991"), "os_index below"),
        (&xml.replace("\"Core\"", "\"Kernel\""), "hwloc rejects its objects"),
        (&deep, "nested"),
    ] {
        fs::write(&path, text).unwrap();
        assert_refused(Topology::from_file(&path), explanation);
    }
}

#[test]
fn every_truncation_is_refused() {
    let xml = xml();
    for length in (0..xml.trim_end().len()).step_by(13) {
        assert_refused(Topology::from_xml(&xml[..length]), "cannot load a topology");
    }
}

#[test]
fn a_lost_attribute_gives_an_error_or_a_plan() {
    let xml = xml();
    let attributes = xml
        .match_indices("=\"")
        .map(|(at, _)| xml[..at].rfind(' ').unwrap()..at + 3 + xml[at + 2..].find('"').unwrap());
    for lost in attributes {
        let damaged = [&xml[..lost.start], &xml[lost.end..]].concat();
        if let Ok(node) = Topology::from_xml(&damaged) {
            assert_eq!(node.place(3, &Options::default()).unwrap().ranks.len(), 3);
        }
    }
}

#[test]
fn a_file_may_have_been_through_an_editor() {
    let (file, plain) = (tempfile::NamedTempFile::new().unwrap(), xml());
    let expected = Topology::from_xml(&plain).unwrap();
    let edited = plain.replace('"', "'").replace('\n', "\r\n<!-- a note -->\r\n\t");
    fs::write(&file, format!("\u{feff}{edited}")).unwrap();
    let node = Topology::from_file(file.path()).unwrap();
    assert_eq!(node.place(2, &Options::default()), expected.place(2, &Options::default()));
}

#[test]
fn a_bad_or_huge_description_is_refused() {
    for description in ["", "socket", "core:0 pu:1", "package:9999 core:9999 pu:9", "pu:-1"] {
        assert_refused(Topology::from_synthetic(description), "no description of up to 8192 CPUs");
    }
}
