//! A process that has not used CUDA is left alone.

use std::fs;

use bytelane_cuda::{Buffer, Context, Error, Gpu, IpcToken, Kind, Location, initialize};

use crate::program;
use crate::rig::{assert_count, isolated, on_stand_in};

fn use_only_host_memory() {
    let mut buffer = Buffer::host(100).unwrap();
    buffer.fill(0, 100, 7).unwrap();
    assert_eq!(buffer.to_vec().unwrap(), [7; 100]);
    assert_eq!(Location::of(buffer.as_ptr()), Ok(Location::Host));
    assert_eq!(IpcToken::export(buffer.as_ptr()), Err(Error::NotDeviceMemory(Kind::Host)));
    assert_eq!(Context::current(), None);
}

fn driver_is_mapped() -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda.so")
}

#[test]
fn cuda_is_noticed_at_each_stage_and_never_taken_to_the_next() {
    isolated(|| {
        use_only_host_memory();
        assert_eq!(Gpu::visible(), []);
        assert!(!driver_is_mapped());

        program::library();
        assert!(driver_is_mapped());
        use_only_host_memory();
        assert_eq!(Gpu::visible(), []);
        assert_count(|counts| counts.initializations, 0);

        program::init();
        use_only_host_memory();
        assert_ne!(Gpu::visible(), []);
        assert_count(|counts| counts.contexts_created, 0);

        program::create_context();
        assert_eq!(Location::of(program::allocate(64)).unwrap().kind(), Kind::Device);
        assert_count(|counts| counts.contexts_created, 1);
    });
}

#[test]
fn a_stand_in_that_was_loaded_by_path_is_the_driver() {
    on_stand_in(&[("LD_LIBRARY_PATH", "")], || {
        bytelane_cuda_stand_in::load();
        assert_count(|counts| counts.initializations, 0);
        initialize().unwrap();
        let names: Vec<_> = Gpu::visible().iter().map(|gpu| gpu.pci_bus_id().unwrap()).collect();
        assert_eq!(names, ["0000:1a:00.0", "0000:2a:00.0"]);
        assert_count(|counts| counts.contexts_created, 0);
    });
}

#[test]
fn a_gpu_that_is_not_there_is_refused() {
    isolated(|| {
        let error = Context::open(usize::MAX).unwrap_err();
        assert_eq!(error, Error::NoSuchGpu { ordinal: usize::MAX, count: Gpu::visible().len() });
    });
}

#[test]
fn a_driver_without_gpus_names_the_call_the_reason_and_the_remedy() {
    on_stand_in(&[("CUDA_STAND_IN_GPUS", "0")], || {
        assert_eq!(
            Context::open(0).unwrap_err().to_string(),
            "cuInit failed: no device (CUDA error 100); check nvidia-smi and CUDA_VISIBLE_DEVICES"
        );
        use_only_host_memory();
    });
}
