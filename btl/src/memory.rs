//! The one routine that copies to and from memory which a peer may be changing.

use std::ffi::c_void;
use std::hint::black_box;

/// Copies `len` bytes in a way that the compiler can draw no conclusions from, so that a race with
/// another process gives unspecified bytes and nothing worse. The ranges may overlap.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
    // SAFETY: each arm touches only the first `len` bytes, which the caller vouches for.
    unsafe {
        match len {
            8..=16 => copy_ends::<u64>(from, to, len),
            17.. => _ = black_box(libc::memmove as Memmove)(to.cast(), from.cast(), len),
            4.. => copy_ends::<u32>(from, to, len),
            2.. => copy_ends::<u16>(from, to, len),
            1 => copy_ends::<u8>(from, to, len),
            0 => {}
        }
    }
}

/// Copies between one and two `T`s' worth of bytes as two words that may overlap.
#[inline(always)]
unsafe fn copy_ends<T: Copy>(from: *const u8, to: *mut u8, len: usize) {
    #[repr(C, packed)]
    struct Unaligned<T>(T);

    let last = len - size_of::<T>();
    // SAFETY: both words lie within `len`, and `Unaligned` needs no alignment.
    unsafe {
        let first_word = from.cast::<Unaligned<T>>().read_volatile();
        let last_word = from.add(last).cast::<Unaligned<T>>().read_volatile();
        to.cast::<Unaligned<T>>().write_volatile(first_word);
        to.add(last).cast::<Unaligned<T>>().write_volatile(last_word);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn copies_exactly_the_range_even_when_it_overlaps() {
        for len in 0..70 {
            for (from, to) in [(1, 100), (3, 5), (5, 3)] {
                let mut bytes: Vec<u8> = (0..200).collect();
                let mut expected = bytes.clone();
                expected.copy_within(from..from + len, to);
                let base = bytes.as_mut_ptr();
                // SAFETY: both ranges end before byte 200.
                unsafe { super::copy(base.add(from), base.add(to), len) };
                assert_eq!(bytes, expected, "{len} bytes from {from} to {to}");
            }
        }
    }
}
