//! The one routine that copies to and from memory which a peer may be changing.

use std::arch::asm;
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
            17..=32 => copy_ends::<u128>(from, to, len),
            33..=64 => copy_ends::<[u128; 2]>(from, to, len),
            65.. => _ = black_box(libc::memmove as Memmove)(to.cast(), from.cast(), len),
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
    let last = len - size_of::<T>();
    // SAFETY: both words lie within `len`. The empty `asm!`s, which for all the compiler knows
    // read and write both ranges, cut these moves off from the code around them.
    unsafe {
        asm!("/* {} {} */", in(reg) from, in(reg) to, options(nostack, preserves_flags));
        let first_word = from.cast::<T>().read_unaligned();
        let last_word = from.add(last).cast::<T>().read_unaligned();
        to.cast::<T>().write_unaligned(first_word);
        to.add(last).cast::<T>().write_unaligned(last_word);
        asm!("", options(nostack, preserves_flags));
    }
}

/// Starts fetching a cache line, ahead of a read. Any address will do.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Likewise, ahead of a write.
#[inline(always)]
pub(crate) fn prefetch_for_write(address: *const u8) {
    // SAFETY: as in `prefetch`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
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
