//! What Open MPI calls a descriptor: a message that it fills in and then sends.

use std::mem::MaybeUninit;
use std::ptr::slice_from_raw_parts;

use super::endpoint::Endpoint;
use crate::opal::*;

/// Open MPI holds a pointer to the first field, so a fragment is handled as a raw pointer too.
#[repr(C)]
pub(crate) struct Fragment {
    pub(crate) descriptor: mca_btl_base_descriptor_t,
    /// Our own buffer, then user data that is sent from where it lies.
    segments: [mca_btl_base_segment_t; 2],
    buffer: Vec<MaybeUninit<u64>>,
    pub(crate) endpoint: *const Endpoint,
    pub(crate) lane: usize,
}

// SAFETY: it belongs to whichever thread Open MPI hands it to, one at a time.
unsafe impl Send for Fragment {}

impl Default for Fragment {
    fn default() -> Self {
        let mut descriptor = mca_btl_base_descriptor_t::default();
        let object = &mut descriptor.super_.super_.super_;
        object.obj_class = &raw mut mca_btl_base_descriptor_t_class;
        object.obj_reference_count = 1;
        let (segments, buffer) = Default::default();
        Self { descriptor, segments, buffer, endpoint: std::ptr::null(), lane: 0 }
    }
}

pub(crate) fn segment(bytes: *const [u8]) -> mca_btl_base_segment_t {
    let seg_addr = opal_ptr_t { pval: bytes.cast_mut().cast() };
    mca_btl_base_segment_t { seg_addr, seg_len: bytes.len() as u64 }
}

impl Fragment {
    /// Readies it for Open MPI, with `room` bytes to fill, followed by `user_data`.
    #[inline]
    pub(crate) fn prepare(
        mut self: Box<Self>,
        endpoint: &Endpoint,
        flags: u32,
        room: usize,
        user_data: *const [u8],
    ) -> *mut Self {
        let words = room.div_ceil(size_of::<u64>());
        if self.buffer.len() < words {
            // Zeros, since the padding in Open MPI's headers is sent too, and valgrind reports that.
            self.buffer = vec![MaybeUninit::new(0); words.next_power_of_two()];
        }
        let own = slice_from_raw_parts(self.buffer.as_mut_ptr().cast(), room);
        self.segments = [segment(own), segment(user_data)];
        (self.endpoint, self.lane) = (endpoint, endpoint.lane);
        self.descriptor.des_segment_count = if user_data.is_empty() { 1 } else { 2 };
        self.descriptor.des_flags = flags;
        self.descriptor.des_cbfunc = None;
        self.descriptor.order = MCA_BTL_NO_ORDER as u8;
        let fragment = Box::into_raw(self);
        // SAFETY: the pointer is fresh from a box.
        unsafe { (*fragment).descriptor.des_segments = (&raw mut (*fragment).segments).cast() };
        fragment
    }

    /// The first segment, as Open MPI has left it.
    #[inline]
    pub(crate) fn own_bytes(&self) -> *const [u8] {
        Self::bytes(&self.segments[0])
    }

    #[inline]
    pub(crate) fn user_data(&self) -> *const [u8] {
        Self::bytes(&self.segments[1])
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.segments[0].seg_len = len as u64;
    }

    #[inline]
    fn bytes(segment: &mca_btl_base_segment_t) -> *const [u8] {
        // SAFETY: every member of the union is plain data.
        slice_from_raw_parts(unsafe { segment.seg_addr.pval }.cast(), segment.seg_len as usize)
    }

    #[inline]
    pub(crate) fn has_flag(&self, flag: u32) -> bool {
        self.descriptor.des_flags & flag != 0
    }
}
