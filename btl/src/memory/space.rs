//! A shared file whose ranges are handed out and taken back. It is only as long as its peak use
//! needs, since its length counts against `ulimit -f`.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::LazyLock;

use antidote::Mutex;
use rustix::param::page_size;

use super::runs::Runs;
use crate::Result;
use crate::base::error::Doing;
use crate::sys::mapping::{self, Mapping};

pub(crate) struct Space {
    file: OwnedFd,
    ranges: Mutex<Ranges>,
}

struct Ranges {
    /// The last run goes on past the file's end.
    free: Runs,
    file_len: usize,
}

impl Space {
    /// `file` must be empty.
    pub(crate) fn new(file: OwnedFd) -> Self {
        let free = Runs::from_iter(std::iter::once(0..usize::MAX));
        Self { file, ranges: Mutex::new(Ranges { free, file_len: 0 }) }
    }

    /// Whole pages of zeros, and their mapping. They take memory only once they are touched.
    pub(crate) fn take(&self, len: usize) -> Result<(Range<usize>, Mapping)> {
        static IS_STRICT: LazyLock<bool> = LazyLock::new(mapping::is_accounting_strict);
        self.take_with(len, *IS_STRICT)
    }

    /// Likewise, but backed by memory now.
    pub(crate) fn take_reserved(&self, len: usize) -> Result<(Range<usize>, Mapping)> {
        self.take_with(len, true)
    }

    fn take_with(&self, len: usize, is_reserved: bool) -> Result<(Range<usize>, Mapping)> {
        let range = self.take_range(len.max(1).next_multiple_of(page_size()))?;
        let mapping = Mapping::of_range(&self.file, range.clone()).and_then(|mapping| {
            is_reserved.then(|| mapping::reserve(&self.file, range.clone())).transpose()?;
            Ok((range.clone(), mapping))
        });
        mapping.inspect_err(|_| self.give_back(range))
    }

    fn take_range(&self, len: usize) -> Result<Range<usize>> {
        let mut ranges = self.ranges.lock();
        let start = ranges.free.take(len).expect("the last run has no end");
        if start + len > ranges.file_len {
            mapping::grow_file(&self.file, start + len)
                .inspect_err(|_| ranges.free.insert(start..start + len))
                .doing(&format!("create {len} bytes of shared memory"))?;
            ranges.file_len = start + len;
        }
        Ok(start..start + len)
    }

    /// Whether `len` bytes are within `ulimit -f`, but not on top of the file's present length.
    pub(crate) fn is_nearly_full(&self, len: usize) -> bool {
        let allows = |len| mapping::check_file_size(len).is_ok();
        allows(len) && !allows(self.ranges.lock().file_len + len + page_size())
    }

    /// No process may use the range any more.
    pub(crate) fn give_back(&self, range: Range<usize>) {
        if mapping::punch(&self.file, range.clone()).is_ok() {
            self.ranges.lock().free.insert(range);
        }
    }
}

impl AsFd for Space {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
