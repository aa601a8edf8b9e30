//! Talks to valgrind, which sees neither what another process writes here nor what a NIC does.
//!
//! A request is a few instructions that change nothing on a real processor.

use std::arch::asm;

const RUNNING_ON_VALGRIND: u64 = 0x1001;
const MAKE_DEFINED_IF_ADDRESSABLE: u64 = 0x4d43_000b;

pub(crate) fn is_watching() -> bool {
    request(RUNNING_ON_VALGRIND, 0, 0) != 0
}

/// Has host memory that a NIC writes count as initialised.
pub(crate) fn vouch_for(address: u64, len: u64) {
    request(MAKE_DEFINED_IF_ADDRESSABLE, address, len);
}

/// 0 without valgrind.
fn request(code: u64, first: u64, second: u64) -> u64 {
    let (words, mut answer) = ([code, first, second, 0, 0, 0], 0);
    // SAFETY: the rotations add up to whole turns, and the last instruction does nothing. Valgrind
    // knows the sequence, reads the words, and changes only its own records.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &words, inout("rdx") answer, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") &words, inout("x3") answer, options(nostack),
        );
    }
    answer
}
