//! What a NIC needs.

use std::fs::File;
use std::os::fd::AsFd;

use bytelane_cuda::{DmaBuf, Error, Kind};
use bytelane_tests::skip;

use crate::program;
use crate::rig::{assert_count, gpu, isolated, on_stand_in, patterned};

#[test]
fn a_dma_buf_covers_the_pages_around_its_range() {
    isolated(|| {
        if !gpu().gpu().supports_dma_buf() {
            return skip("the GPU has no dma-buf");
        }
        let buffer = patterned(gpu(), Kind::Device, 0, 2 << 20);
        let exported = DmaBuf::export(buffer.as_ptr().wrapping_add(100), 65536).unwrap();
        assert_eq!(exported.offset(), 100);
        assert!(exported.size() > 65636 && exported.size().is_multiple_of(4096));
        let file = File::from(exported.as_fd().try_clone_to_owned().unwrap());
        assert_eq!(file.metadata().unwrap().len(), exported.size() as u64);
        assert!(program::syncs_memops(buffer.as_ptr()));
        assert!(matches!(DmaBuf::export(buffer.as_ptr(), 3 << 20), Err(Error::OutOfBounds { .. })));
    });
}

#[test]
fn writes_are_flushed_where_the_gpu_does_not_order_them() {
    on_stand_in(&[], || {
        gpu().flush_rdma_writes().unwrap();
        assert_count(|counts| counts.flushes, 1);
    });
}

#[test]
fn missing_features_are_named() {
    on_stand_in(&[("CUDA_STAND_IN_FAIL", "dma-buf,flush")], || {
        let buffer = patterned(gpu(), Kind::Device, 0, 64);
        assert_eq!(DmaBuf::export(buffer.as_ptr(), 64).unwrap_err(), Error::Unsupported("dma-buf"));
        assert_eq!(gpu().flush_rdma_writes(), Err(Error::Unsupported("flushing RDMA writes")));
    });
}
