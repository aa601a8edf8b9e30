//! A device's properties, in the layout of each version.

use std::ffi::{c_char, c_int};
use std::ptr;

use crate::host::Properties;
use crate::link::{MAX_GROUP, MAX_MESSAGE};

pub(super) const HOST_MEMORY: c_int = 1;
pub(super) const GPU_MEMORY: c_int = 2;
const DMA_BUF: c_int = 4;

/// Connections cost only memory, so this is the figure that NCCL's own sockets give.
const MAX_COMMS: c_int = 1 << 16;

const UNDEFINED: i16 = -1;

/// Version 12's. An older one lacks some fields: they are arrays here, and empty there.
#[repr(C)]
pub(super) struct Layout<
    const FROM_7: usize,
    const FROM_8: usize,
    const FROM_9: usize,
    const FROM_11: usize,
    const FROM_12: usize,
    const MOST_FUSED: usize,
> {
    name: *const c_char,
    pci_path: *const c_char,
    guid: u64,
    pointer_support: c_int,
    registration_is_global: [c_int; FROM_8],
    force_flush: [c_int; FROM_9],
    speed: c_int,
    port: c_int,
    latency: f32,
    max_comms: c_int,
    max_receives: c_int,
    /// Zero, for a network that GPU kernels do not drive.
    device_type_and_version: [[c_int; 2]; FROM_7],
    fused_count: [c_int; FROM_9],
    fused: [c_int; MOST_FUSED],
    max_p2p_and_collective_bytes: [[usize; 2]; FROM_9],
    max_multi_request: [c_int; FROM_11],
    rail_and_plane: [[i16; 2]; FROM_12],
}

pub(super) type V6 = Layout<0, 0, 0, 0, 0, 0>;
pub(super) type V7 = Layout<1, 0, 0, 0, 0, 0>;
pub(super) type V8 = Layout<1, 1, 0, 0, 0, 0>;
pub(super) type V9 = Layout<1, 1, 1, 0, 0, 4>;
pub(super) type V11 = Layout<1, 1, 1, 1, 0, 4>;
pub(super) type V12 = Layout<1, 1, 1, 1, 1, 8>;

pub(super) trait Describe {
    /// NCCL keeps the strings.
    fn describe(index: c_int, device: &'static Properties) -> Self;
}

impl<const A: usize, const B: usize, const C: usize, const D: usize, const E: usize, const F: usize>
    Describe for Layout<A, B, C, D, E, F>
{
    fn describe(index: c_int, device: &'static Properties) -> Self {
        Self {
            name: device.name.as_ptr(),
            pci_path: device.pci_path.as_ref().map_or(ptr::null(), |path| path.as_ptr()),
            guid: device.guid,
            pointer_support: HOST_MEMORY
                | if device.limits.reaches_gpu_memory { GPU_MEMORY } else { 0 }
                | if device.limits.takes_dma_buf { DMA_BUF } else { 0 },
            registration_is_global: [0; B],
            force_flush: [0; C],
            speed: device.speed.try_into().unwrap_or(c_int::MAX),
            port: device.port as c_int,
            latency: device.latency.as_nanos() as f32 / 1e3,
            max_comms: MAX_COMMS,
            max_receives: MAX_GROUP as c_int,
            device_type_and_version: [[0; 2]; A],
            fused_count: [1; C],
            fused: std::array::from_fn(|at| if at == 0 { index } else { 0 }),
            // NCCL cuts longer messages at this, so it keeps their parts aligned.
            max_p2p_and_collective_bytes: [[MAX_MESSAGE.div_ceil(2); 2]; C],
            max_multi_request: [1; D],
            rail_and_plane: [[UNDEFINED; 2]; E],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;

    macro_rules! assert_layout {
        ($version:ty, $size:literal: $($field:ident $offset:literal),*) => {
            assert_eq!(size_of::<$version>(), $size);
            assert_eq!([$(offset_of!($version, $field)),*], [$($offset),*], stringify!($version));
        };
    }

    #[test]
    fn every_field_is_where_nccl_reads_it() {
        assert_layout!(V6, 48: name 0, pci_path 8, guid 16, pointer_support 24, speed 28, port 32,
            latency 36, max_comms 40, max_receives 44);
        assert_layout!(V7, 56: speed 28, max_receives 44, device_type_and_version 48);
        assert_layout!(V8, 64: registration_is_global 28, speed 32, port 36, latency 40,
            max_comms 44, max_receives 48, device_type_and_version 52);
        assert_layout!(V9, 104: registration_is_global 28, force_flush 32, speed 36, port 40,
            latency 44, max_comms 48, max_receives 52, device_type_and_version 56, fused_count 64,
            fused 68, max_p2p_and_collective_bytes 88);
        assert_layout!(V11, 112: max_p2p_and_collective_bytes 88, max_multi_request 104);
        assert_layout!(V12, 128: fused_count 64, max_p2p_and_collective_bytes 104,
            max_multi_request 120, rail_and_plane 124);
    }
}
