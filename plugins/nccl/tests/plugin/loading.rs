//! The library as a file, and its start.

use std::ffi::CStr;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use bytelane_tests::{find_or_skip, installed_command};
use libloading::Library;

use crate::abi::{INVALID_USAGE, Net, Object, SYSTEM_ERROR, VERSIONS, log, plugin_path};
use crate::job;
use crate::ring::Ring;

fn assert_stands_alone(library: &Path) {
    let Some(readelf) = find_or_skip("readelf", "binutils") else { return };
    let output = Command::new(readelf).args(["--dynamic", "--wide"]).arg(library).output().unwrap();
    let section = String::from_utf8(output.stdout).unwrap();
    let needed = section.lines().filter(|line| line.contains("(NEEDED)"));
    let allowed = ["[libc.", "[libm.", "[libgcc_s.", "[ld-linux", "[libhwloc.", "[libudev."];
    assert!(needed.clone().count() > 0 && section.contains("NODELETE"), "{section}");
    needed.for_each(|line| assert!(allowed.iter().any(|name| line.contains(name)), "{line}"));
}

#[test]
fn it_needs_neither_mpi_nor_pmix_nor_cuda() {
    assert_stands_alone(&plugin_path());
    job(1).each_rank(|rank| {
        let net = Net::start(11);
        let _ring = Ring::join(rank, &net, "ring");
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        assert!(!maps.contains("libpmix") && !maps.contains("libmpi"), "{maps}");
    });
}

#[test]
fn it_is_installed_under_both_of_nccls_names() {
    let folder = installed_command().unwrap().parent().unwrap().with_file_name("lib");
    let target = fs::read_link(folder.join("libnccl-net.so")).unwrap();
    assert_eq!(target, Path::new("libnccl-net-bytelane.so"));
    assert_stands_alone(&folder.join(target));
}

#[test]
fn every_table_has_the_name_and_the_required_functions() {
    for version in VERSIONS {
        let net = Net::load(version);
        // SAFETY: the first slot is a string.
        assert_eq!(unsafe { CStr::from_ptr(net.slot(0).cast()) }, c"bytelane");
        let mut required = (1..=16).chain((version >= 11).then_some(20));
        assert!(required.all(|slot| !net.slot(slot).is_null()), "version {version}");
    }
}

#[test]
fn without_a_network_it_says_why_and_leaves_nccl_as_it_was() {
    for (name, value, status, reason) in [
        ("FI_PROVIDER", "absent", SYSTEM_ERROR, "with FI_PROVIDER=absent"),
        ("BYTELANE_INTERFACES", "absent0", SYSTEM_ERROR, "BYTELANE_INTERFACES=absent0"),
        ("BYTELANE_FABRIC", "off", INVALID_USAGE, "the fabric setting is off"),
        ("BYTELANE_NCCL_LATENCY", "soon", INVALID_USAGE, "0 or more microseconds"),
    ] {
        job(1).env(name, value).each_rank(|_| {
            let mut net = Net::load(11);
            assert_eq!((net.init(), net.devices()), (Err(status), 0));
            net.finalize();
            assert!(log().lines().any(|line| line.starts_with("WARN") && line.contains(reason)));
            assert!(env::vars().all(|(name, _)| !name.starts_with("NCCL_")));
        });
    }
}

#[test]
fn over_tcp_it_selects_the_simple_protocol_or_warns_of_the_users() {
    job(1).each_rank(|_| {
        Net::start(11);
        assert_eq!(env::var("NCCL_PROTO").as_deref(), Ok("simple"));
        assert!(env::var("TEST_RANK").is_ok() && !log().contains("WARN"));
    });
    job(1).env("NCCL_PROTO", "LL128").each_rank(|_| {
        Net::start(11);
        assert_eq!(env::var("NCCL_PROTO").as_deref(), Ok("LL128"));
        assert!(log().contains("WARN NET/bytelane: NCCL_PROTO=LL128 allows"));
    });
}

#[test]
fn nvls_is_off_only_under_a_nccl_that_has_the_bug() {
    for (version, expected) in [(21804, Some("0")), (21805, None)] {
        job(1).each_rank(|_| {
            let folder = tempfile::tempdir().unwrap();
            let source = format!(
                "void say() {{}} int ncclGetVersion(int *v) {{ *v = {version}; return 0; }}"
            );
            fs::write(folder.path().join("nccl.c"), source).unwrap();
            let mut cc = Command::new("cc");
            assert!(
                cc.current_dir(&folder)
                    .args(["-shared", "-fPIC", "nccl.c"])
                    .status()
                    .unwrap()
                    .success()
            );
            // SAFETY: it runs nothing as it loads, which it does privately, as under Python.
            let nccl = unsafe { Library::new(folder.path().join("a.out")) }.unwrap();
            // SAFETY: only the address is taken.
            Net::load(6).init_with(*unsafe { nccl.get::<Object>(b"say") }.unwrap()).unwrap();
            assert_eq!(env::var("NCCL_NVLS_ENABLE").ok().as_deref(), expected);
        });
    }
}
