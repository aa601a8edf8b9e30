//! Writes long messages past the caches, where that is faster.
//!
//! AMD's cores come in groups that each have their own last-level cache. Taking a ring's lines from
//! another group and handing them back is several times slower than going through memory. Within a
//! group the caches win.

use crate::transport::Outgoing;

/// Whether it pays for a far reader. A lone message finds its lines claimed already, so the caches
/// serve it for longer.
#[inline(always)]
pub(super) fn pays(len: usize, more_to_come: bool) -> bool {
    len >= if more_to_come { 2 << 10 } else { 6 << 10 }
}

/// # Safety
/// As for [`Outgoing::copy_to`].
#[cfg(not(target_arch = "x86_64"))]
pub(super) unsafe fn copy(message: Outgoing<'_>, place: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe { message.copy_to(place) }
}

/// # Safety
/// As for [`Outgoing::copy_to`].
#[cfg(target_arch = "x86_64")]
#[inline(never)]
pub(super) unsafe fn copy(message: Outgoing<'_>, place: *mut u8) {
    use std::arch::asm;
    use std::sync::LazyLock;

    use crate::sys;

    const LINE: usize = 64;
    // Only AMD's processors have this extension.
    static IS_AMD: LazyLock<bool> = LazyLock::new(|| is_x86_feature_detected!("sse4a"));

    // SAFETY: the caller's promise. The three parts of the body make up its length, and the middle
    // one is whole lines. The fence orders the streamed lines before the header's release store.
    unsafe {
        if !*IS_AMD {
            return message.copy_to(place);
        }
        let (head, body) = message.parts();
        sys::copy(head.as_ptr(), place, head.len());
        let (from, to) = (body.cast::<u8>(), place.add(head.len()));
        let start = to.align_offset(LINE).min(body.len());
        let end = start + (body.len() - start) / LINE * LINE;
        sys::copy(from, to, start);
        sys::copy(from.add(end), to.add(end), body.len() - end);
        // Assembly, since the body may lie in a window that peers are changing.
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
