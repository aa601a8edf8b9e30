//! Keeps rings on their reader's NUMA node, where its polling costs least.

use std::ffi::{c_uint, c_ulong};
use std::ptr;

use crate::sys::mapping::Mapping;

/// Has the pages of the mapping's file come from the calling thread's node, whichever process touches
/// them first, and even under `numactl --interleave`.
///
/// A kernel without NUMA, or a container, may refuse.
pub(super) fn keep_local(mapping: &Mapping) {
    const WORD: usize = c_ulong::BITS as usize;
    let (mut node, mut nodes) = (0 as c_uint, [0 as c_ulong; 16]);
    // SAFETY: the kernel writes only `node`.
    unsafe { libc::syscall(libc::SYS_getcpu, ptr::null_mut::<c_uint>(), &raw mut node, 0usize) };
    nodes
        .get_mut(node as usize / WORD)
        .into_iter()
        .for_each(|it| *it = 1 << (node as usize % WORD));
    let (policy, bits) = (libc::MPOL_PREFERRED as c_ulong, nodes.len() * WORD);
    // SAFETY: a policy changes no contents, and the set has that many bits.
    unsafe {
        libc::syscall(libc::SYS_mbind, mapping.start(), mapping.len(), policy, &nodes, bits, 0usize)
    };
}
