//! Keeps a peer's file within reach, and holds no file descriptor for it.

use std::os::fd::AsFd;

use antidote::Mutex;
use rustix::param::page_size;

use super::mapping::{self, Mapping};
use crate::Result;

/// A mapping of a file's first page. Growing that reaches any other part of the file.
#[derive(Debug)]
pub(crate) struct FileHandle(Mutex<Mapping>);

impl FileHandle {
    pub(crate) fn new(file: impl AsFd) -> Result<Self> {
        mapping::check_seal(&file)?;
        Mapping::of_range(file, 0..page_size()).map(Self::of_first_page)
    }

    /// The file's seal must have been checked.
    pub(crate) fn of_first_page(first_page: Mapping) -> Self {
        // Under `mlockall`, growing it would fill the file's holes.
        first_page.unlock();
        Self(Mutex::new(first_page))
    }

    /// Maps `len` bytes at `offset`, which is that of any page but the first.
    pub(crate) fn map(&self, offset: usize, len: usize) -> Result<Mapping> {
        let page = page_size();
        let end = offset.checked_add(len).and_then(|end| end.checked_next_multiple_of(page));
        let end = end.filter(|_| offset > 0 && offset.is_multiple_of(page) && len > 0);
        let mut mapping = self.0.lock();
        let part = mapping
            .grow(end.ok_or_else(mapping::no_such_part)?)
            .and_then(|()| mapping.split_off(offset));
        mapping.truncate(page);
        part
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn a_closed_file_is_mapped_as_far_as_it_has_grown_and_no_further() {
        let (file, page) = (mapping::create_file("test").unwrap(), page_size());
        let handle = FileHandle::new(&file).unwrap();
        rustix::io::pwrite(&file, &[7], 5 * page as u64).unwrap();
        drop(file);
        for (offset, len) in [(6 * page, 1), (page, 5 * page + 1), (0, 1), (page, usize::MAX)] {
            assert!(matches!(handle.map(offset, len), Err(Error::Malformed(_))), "{offset} {len}");
        }
        let parts = [5, 4].map(|index| handle.map(index * page, 1).unwrap());
        // SAFETY: each is a page of the file.
        assert_eq!(parts.each_ref().map(|part| unsafe { *part.start() }), [7, 0]);
    }
}
