//! A call's buffer. The engine moves runs of bytes, so one with gaps is packed and unpacked here.

mod strided;

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::slice_from_raw_parts_mut;

use bytelane::raw::Memory;
use bytelane::transport::Key;

use self::strided::Strided;
use crate::opal::*;
use crate::{cuda, object, version};

/// Room for a packed copy.
pub(crate) type Packed = Vec<MaybeUninit<u8>>;

/// The error is MPI's code.
pub(crate) fn room_for(len: usize) -> Result<Packed, c_int> {
    let mut room = Packed::new();
    room.try_reserve_exact(len).map_err(|_| MPI_ERR_NO_MEM as c_int)?;
    // SAFETY: that many were reserved, and need no initialising.
    unsafe { room.set_len(len) };
    Ok(room)
}

pub(crate) fn bytes_of(room: &mut Packed) -> *mut [u8] {
    slice_from_raw_parts_mut(room.as_mut_ptr().cast(), room.len())
}

#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    base: *mut u8,
    count: usize,
    datatype: *mut opal_datatype_t,
    /// In bytes, once packed.
    pub(crate) len: usize,
    /// Where the first of them is, and whether the others follow it.
    start: *mut u8,
    is_contiguous: bool,
}

impl Buffer {
    /// # Safety
    /// The arguments must be those of an MPI call. The memory must outlast every use of the result,
    /// and the datatype each call of [`pack`](Self::pack) and [`unpack`](Self::unpack).
    #[inline(always)]
    pub(crate) unsafe fn new(
        base: *const c_void,
        count: usize,
        datatype: *mut ompi_datatype_t,
    ) -> Self {
        let (base, datatype) = (base.cast_mut().cast::<u8>(), datatype.cast::<opal_datatype_t>());
        // SAFETY: the caller's promise.
        let (size, flags, lower_bound) =
            unsafe { ((*datatype).size, u32::from((*datatype).flags), (*datatype).true_lb) };
        let len = count * size;
        let is_contiguous = flags & OPAL_DATATYPE_FLAG_NO_GAPS != 0
            || (count == 1 && flags & OPAL_DATATYPE_FLAG_CONTIGUOUS != 0)
            || len == 0;
        Self { base, count, datatype, len, start: base.wrapping_offset(lower_bound), is_contiguous }
    }

    /// Its bytes, if they are one run that the CPU can reach.
    #[inline(always)]
    pub(crate) fn on_host(&self) -> Option<*mut [u8]> {
        (self.is_contiguous && self.is_on_host()).then(|| self.run())
    }

    /// Its bytes, if they are one run that the engine can reach.
    #[inline(always)]
    pub(crate) fn in_place(&self) -> Option<Memory> {
        let on_gpu = || {
            let is_reached = self.is_contiguous && !version::is_on_other_accelerator(self.start);
            is_reached.then(|| Memory { bytes: self.run(), key: Key::GPU_ADDRESS_SPACE })
        };
        self.on_host().map(|bytes| Memory::on_host(bytes)).or_else(on_gpu)
    }

    #[inline(always)]
    fn run(&self) -> *mut [u8] {
        // An empty buffer may be null.
        let start = if self.len == 0 { std::ptr::dangling_mut() } else { self.start };
        slice_from_raw_parts_mut(start, self.len)
    }

    #[inline(always)]
    fn is_on_host(&self) -> bool {
        self.len == 0
            || !(version::is_on_other_accelerator(self.start) || cuda::is_on_gpu(self.start))
    }

    /// The datatype, if the program could free it.
    #[inline(always)]
    pub(crate) fn derived_datatype(&self) -> Option<*mut opal_object_t> {
        // SAFETY: this is asked only during the call, or while a request has retained it.
        let flags = u32::from(unsafe { (*self.datatype).flags });
        (flags & OPAL_DATATYPE_FLAG_PREDEFINED == 0).then_some(self.datatype.cast())
    }

    /// # Safety
    /// `to` must be writable for [`len`](Self::len) bytes.
    pub(crate) unsafe fn pack(&self, to: *mut u8) {
        // SAFETY: the caller's promise, and `new`'s.
        unsafe {
            match (self.on_host(), self.strided()) {
                (Some(bytes), _) => to.copy_from_nonoverlapping(bytes.cast(), self.len),
                (_, Some(strided)) => strided.gather(self.base, to),
                _ => {
                    self.convert(opal_convertor_prepare_for_send, opal_convertor_pack, to, self.len)
                }
            }
        }
    }

    /// Fills the first `len` bytes.
    ///
    /// # Safety
    /// `from` must be readable for that many, which are at most [`len`](Self::len).
    pub(crate) unsafe fn unpack(&self, from: *mut u8, len: usize) {
        // SAFETY: the caller's promise, and `new`'s.
        unsafe {
            match (self.on_host(), self.strided().filter(|_| len == self.len)) {
                (Some(bytes), _) => bytes.cast::<u8>().copy_from_nonoverlapping(from, len),
                (_, Some(strided)) => strided.scatter(from, self.base),
                _ => {
                    self.convert(opal_convertor_prepare_for_recv, opal_convertor_unpack, from, len)
                }
            }
        }
    }

    unsafe fn strided(&self) -> Option<Strided> {
        // SAFETY: the datatype is live.
        unsafe { Strided::of(&*self.datatype, self.count) }.filter(|_| self.is_on_host())
    }

    /// Has Open MPI's datatype engine move `len` packed bytes. It also knows GPU memory.
    unsafe fn convert(&self, prepare: Prepare, advance: Advance, packed: *mut u8, len: usize) {
        // SAFETY: the datatype and both ends' memory are live, and the convertor is ours alone.
        unsafe {
            let convertor = opal_convertor_create(opal_local_arch as i32, 0);
            prepare(convertor, self.datatype, self.count, self.base.cast());
            let mut done = 0;
            while done < len {
                let mut moved = (len - done).min(LONGEST_CONVERSION);
                let mut run = iovec { iov_base: packed.add(done).cast(), iov_len: moved };
                let status = advance(convertor, &mut run, &mut 1, &mut moved);
                assert!(status >= 0 && moved > 0, "Open MPI could not convert a datatype");
                done += moved;
            }
            object::release(convertor.cast());
        }
    }
}

/// Parts of the datatype engine count in 32 bits.
const LONGEST_CONVERSION: usize = 1 << 30;

type Prepare = unsafe extern "C" fn(
    *mut opal_convertor_t,
    *const opal_datatype_t,
    usize,
    *const c_void,
) -> i32;
type Advance = unsafe extern "C" fn(*mut opal_convertor_t, *mut iovec, *mut u32, *mut usize) -> i32;
