//! hwloc reads XML with libxml2, which divides zero by zero as it starts. That would end a program
//! that traps floating-point errors.

use std::ffi::c_int;

/// Room for any architecture's `fenv_t`.
type Environment = [u64; 16];

#[link(name = "m")]
unsafe extern "C" {
    fn feholdexcept(saved: *mut Environment) -> c_int;
    fn fesetenv(saved: *const Environment) -> c_int;
}

/// Runs `body` with no trap, and leaves the thread's traps and flags as they were.
pub(super) fn masked<T>(body: impl FnOnce() -> T) -> T {
    let mut saved = Environment::default();
    // SAFETY: there is room, and masking every trap is what Rust code assumes anyway.
    unsafe { feholdexcept(&mut saved) };
    let result = body();
    // SAFETY: it is what the thread had before.
    unsafe { fesetenv(&saved) };
    result
}
