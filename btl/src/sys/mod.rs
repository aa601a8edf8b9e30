//! The kernel and the processor: waiting, forks, mappings and copies.

mod copy;
mod distance;
mod events;
mod file_handle;
pub(crate) mod fork;
pub(crate) mod handover;
pub(crate) mod mapping;
mod shared;
pub(crate) mod sync;
pub(crate) mod valgrind;

use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};

pub(crate) use self::copy::{copy, has_slow_string_moves, prefetch, prefetch_for_write, stream};
pub(crate) use self::distance::Distance;
pub(crate) use self::events::{Doorbell, Poller, wait_readable};
pub(crate) use self::file_handle::FileHandle;
pub(crate) use self::shared::{Shareable, Shared};
use crate::Result;
use crate::base::error::Doing;

/// At most 256 bytes, which the kernel always gives whole.
pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty())).doing("draw random bytes")?;
    Ok(bytes)
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
