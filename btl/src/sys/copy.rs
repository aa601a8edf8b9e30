//! The one routine that copies to and from memory which a peer may be changing.

use std::arch::asm;
use std::ffi::c_void;
use std::hint::black_box;

/// glibc copies up to this length with vector moves. Beyond it, it uses `rep movsb`.
const BY_VECTORS: usize = 2 << 10;

/// From the size of those processors' second-level cache, it uses vector moves again.
const BY_VECTORS_AGAIN: usize = 512 << 10;

/// On AMD's Zen 3 and 4, `rep movsb` can be several times slower than vector moves. On Zen 5 it is faster.
#[cfg(target_arch = "x86_64")]
pub(crate) fn has_slow_string_moves() -> bool {
    use std::sync::atomic::{AtomicU32, Ordering};

    // Relaxed: every thread finds the same. A lock could be left held in a forked child.
    static FAMILY: AtomicU32 = AtomicU32::new(0);
    if FAMILY.load(Ordering::Relaxed) == 0 {
        // SAFETY: every x86-64 processor has this leaf.
        #[allow(unused_unsafe, reason = "it is safe only in newer versions of Rust")]
        let signature = unsafe { std::arch::x86_64::__cpuid(1) }.eax;
        FAMILY.store((signature >> 8 & 0xf) + (signature >> 20 & 0xff), Ordering::Relaxed);
    }
    FAMILY.load(Ordering::Relaxed) == 0x19
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn has_slow_string_moves() -> bool {
    false
}

/// Copies `len` bytes in a way that the compiler can draw no conclusions from, so that a race with
/// another process gives unspecified bytes and nothing worse. The ranges may overlap.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each arm touches only the first `len` bytes, which the caller vouches for.
    unsafe {
        match len {
            8..=16 => copy_ends::<u64>(from, to, len),
            17..=32 => copy_ends::<u128>(from, to, len),
            33..=64 => copy_ends::<[u128; 2]>(from, to, len),
            65..=BY_VECTORS => memmove(from, to, len),
            4..=7 => copy_ends::<u32>(from, to, len),
            2..=3 => copy_ends::<u16>(from, to, len),
            1 => copy_ends::<u8>(from, to, len),
            0 => {}
            _ => copy_long(from, to, len, has_slow_string_moves),
        }
    }
}

#[inline(always)]
unsafe fn memmove(from: *const u8, to: *mut u8, len: usize) {
    type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
    // SAFETY: as for `copy`.
    unsafe { black_box(libc::memmove as Memmove)(to.cast(), from.cast(), len) };
}

#[inline(never)]
unsafe fn copy_long(
    from: *const u8,
    to: *mut u8,
    len: usize,
    avoids_string_moves: impl Fn() -> bool,
) {
    let is_apart = from.addr().abs_diff(to.addr()) >= len;
    let step =
        if avoids_string_moves() && is_apart && len < BY_VECTORS_AGAIN { BY_VECTORS } else { len };
    let mut offset = 0;
    while offset < len {
        // SAFETY: as for `copy`, and each step lies within the ranges.
        unsafe { memmove(from.add(offset), to.add(offset), step.min(len - offset)) };
        offset += step;
    }
}

/// Like [`copy`], for ranges that lie apart, but past the caches if this processor gains from that.
///
/// AMD's cores come in groups that each have their own last-level cache. Taking lines from another
/// group and handing them back is several times slower than going through memory. Within a group the
/// caches win.
///
/// # Safety
/// As for [`copy`].
#[cfg(target_arch = "x86_64")]
pub(crate) unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    const LINE: usize = 64;
    // SAFETY: the caller's promise. The three parts make up the length, and the middle one is whole
    // lines. The fence orders the streamed lines before a later release store.
    unsafe {
        // Only AMD's processors have this extension.
        if !is_x86_feature_detected!("sse4a") {
            return copy(from, to, len);
        }
        let start = to.align_offset(LINE).min(len);
        let end = start + (len - start) / LINE * LINE;
        copy(from, to, start);
        copy(from.add(end), to.add(end), len - end);
        // Assembly, since the source may lie in a window that peers are changing.
        asm!(
            "jmp 3f",
            "2:",
            ".irp part, 0, 16, 32, 48",
            "movdqu {word}, [{from} + {offset} + \\part]",
            "movntdq [{to} + {offset} + \\part], {word}",
            ".endr",
            "add {offset}, 64",
            "3:",
            "cmp {offset}, {end}",
            "jb 2b",
            "sfence",
            from = in(reg) from,
            to = in(reg) to,
            end = in(reg) end,
            offset = inout(reg) start => _,
            word = out(xmm_reg) _,
            options(nostack),
        );
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) use copy as stream;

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

    #[test]
    fn so_does_a_long_copy_in_steps() {
        for len in [2049, 4096, 5000] {
            for (from, to) in [(1, 6000), (3, 5), (5, 3)] {
                let mut bytes = Vec::from_iter((0..12_000).map(|it| (it % 251) as u8));
                let mut expected = bytes.clone();
                expected.copy_within(from..from + len, to);
                let base = bytes.as_mut_ptr();
                // SAFETY: both ranges end before the last byte.
                unsafe { super::copy_long(base.add(from), base.add(to), len, || true) };
                assert!(bytes == expected, "{len} bytes from {from} to {to}");
            }
        }
    }
}
