//! Where this node's topology comes from. It is loaded once, so each case takes a process.

use std::ffi::{CStr, c_int, c_ulong, c_void};
use std::os::fd::AsRawFd;
use std::time::Duration;

use bytelane_hwloc::{Source, Topology};
use bytelane_tests::{Launch, Launcher};
use hwlocality::topology::builder::TypeFilter;

use crate::machine::{EFA, Machine, NVIDIA};

fn in_own_process(variables: &[(&str, &str)], body: impl FnOnce()) {
    let launch = Launch::new(Launcher::Direct, 1).time_limit(Duration::from_secs(30));
    launch.envs(variables.iter().copied()).each_rank(|_| body());
}

fn from_launcher(values: &[(&CStr, &str)]) -> &'static Topology {
    let value = |key| values.iter().find(|pair| pair.0 == key).map(|pair| pair.1.into());
    Topology::current_from_launcher(value).unwrap()
}

#[test]
fn each_source_falls_back_to_the_next() {
    in_own_process(&[("CUDA_VISIBLE_DEVICES", "")], || {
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
    });
}

unsafe extern "C" {
    fn hwloc_shmem_topology_write(
        topology: *const c_void,
        fd: c_int,
        offset: u64,
        address: usize,
        length: usize,
        flags: c_ulong,
    ) -> c_int;
}

fn loaded_by_hwloc() -> hwlocality::Topology {
    let builder = hwlocality::Topology::builder().with_io_type_filter(TypeFilter::KeepAll);
    let xml = Machine::regular(3, 1, &[&[EFA]]).xml();
    builder.unwrap().from_xml(&xml).unwrap().build().unwrap()
}

/// The `hwloc_topology_t`, which is the wrapper's only field.
fn pointer_to(loaded: &hwlocality::Topology) -> *mut c_void {
    // SAFETY: the crate relies on the same layout, and checks the size.
    unsafe { *std::ptr::from_ref(loaded).cast() }
}

#[test]
fn the_launchers_shared_memory_is_adopted() {
    in_own_process(&[], || {
        let (file, address, size) = (tempfile::NamedTempFile::new().unwrap(), 1 << 37, 1 << 20);
        let (loaded, fd) = (loaded_by_hwloc(), file.as_raw_fd());
        // SAFETY: hwloc maps the file only if the address is free.
        let status =
            unsafe { hwloc_shmem_topology_write(pointer_to(&loaded), fd, 0, address, size, 0) };
        assert_eq!(status, 0);
        let node = from_launcher(&[
            (c"pmix.hwlocfile", file.path().to_str().unwrap()),
            (c"pmix.hwlocaddr", &address.to_string()),
            (c"pmix.hwlocsize", &size.to_string()),
        ]);
        assert_eq!((node.source(), node.nics().len()), (&Source::SharedMemory, 3));
    });
}

#[test]
fn an_mpi_librarys_topology_is_reused() {
    in_own_process(&[], || {
        let loaded = loaded_by_hwloc();
        // SAFETY: it outlives the question.
        unsafe { Topology::lend(pointer_to(&loaded)) };
        let node = from_launcher(&[]);
        assert_eq!((node.source(), node.nics().len()), (&Source::MpiLibrary, 3));
    });
}

#[test]
fn discovery_comes_last() {
    in_own_process(&[], || {
        let node = from_launcher(&[]);
        assert_eq!(*node.source(), Source::Discovery);
        assert_eq!(node.notes().iter().filter(|it| it.ends_with("none is offered")).count(), 4);
        assert!(bytelane_hwloc::binding().unwrap().intersects(node.allowed_cpus()));
    });
}

#[test]
fn the_users_description_comes_first() {
    in_own_process(&[("HWLOC_SYNTHETIC", "core:3 pu:1")], || {
        let node = from_launcher(&[(c"pmix.hwlocxml2", &Machine::regular(1, 1, &[]).xml())]);
        assert_eq!(node.allowed_cpus().to_string(), "0-2");
    });
}

#[test]
fn the_users_missing_file_is_not_passed_over() {
    in_own_process(&[("HWLOC_XMLFILE", "/nonexistent")], || {
        crate::assert_refused(Topology::current(), "/nonexistent: No such file");
    });
}
