//! Keeps rings on their reader's NUMA node, where its polling costs least.

use std::ffi::c_ulong;
use std::ptr;

use crate::sys::mapping::Mapping;

/// Has each page of the mapping's file come from the node of the thread that reserves it, which for
/// a ring is the reader, even in a process under `numactl --interleave`.
///
/// A kernel without NUMA, or a container, may refuse. Its default is the same.
pub(super) fn keep_local(mapping: &Mapping) {
    let (policy, no_nodes, none) = (libc::MPOL_LOCAL as c_ulong, ptr::null::<c_ulong>(), 0usize);
    // SAFETY: a policy changes no contents, and this one takes no set of nodes.
    unsafe {
        libc::syscall(libc::SYS_mbind, mapping.start(), mapping.len(), policy, no_nodes, none, none)
    };
}
