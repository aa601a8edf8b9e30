//! KFD's files of keys and numbers.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::file::{excerpt, read_text};
use crate::{Error, Result};

/// The kernel's are shorter than a page.
const SIZE_LIMIT: u64 = 64 << 10;

/// One `properties` file.
pub(super) struct Properties {
    path: PathBuf,
    values: HashMap<String, String>,
}

/// The inner error is that of a file which a container denies, or which a copy of it lacks.
pub(super) type Readable<T> = Result<io::Result<T>>;

impl Properties {
    pub fn read(folder: &Path) -> Readable<Self> {
        let path = folder.join("properties");
        Ok(read(&path)?.map(|text| {
            let pairs = text.lines().map(str::trim).map(|line| {
                let (key, value) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
                (key.into(), value.into())
            });
            Self { values: pairs.collect(), path }
        }))
    }

    /// Keys vary by kernel, so only those that are asked for must hold numbers.
    pub fn optional<T: TryFrom<u64>>(&self, key: &str) -> Result<Option<T>> {
        self.values.get(key).map(|value| number(&self.path, key, value)).transpose()
    }

    pub fn required<T: TryFrom<u64>>(&self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| failed(&self.path, format!("it has no {key}")))
    }
}

/// A file that holds one number.
pub(super) fn read_number(path: &Path) -> Readable<u64> {
    match read(path)? {
        Ok(text) => number(path, "it", &text).map(Ok),
        Err(cause) => Ok(Err(cause)),
    }
}

/// The entries of a folder that have numbers for names, in the order of those.
pub(super) fn numbered(folder: &Path) -> io::Result<Vec<(u32, PathBuf)>> {
    let entries = fs::read_dir(folder)?.flatten();
    let numbered =
        |entry: fs::DirEntry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()));
    let mut entries = Vec::from_iter(entries.filter_map(numbered));
    entries.sort();
    Ok(entries)
}

pub(super) fn failed(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Kfd(format!("{}: {cause}", path.display()))
}

fn read(path: &Path) -> Readable<String> {
    match read_text(path, SIZE_LIMIT) {
        Err(cause) if cause.kind() == ErrorKind::FileTooLarge => Err(failed(path, cause)),
        Ok(text) if text.trim().is_empty() => Err(failed(path, "it is empty")),
        outcome => Ok(outcome),
    }
}

fn number<T: TryFrom<u64>>(path: &Path, name: &str, text: &str) -> Result<T> {
    text.trim().parse::<u64>().ok().and_then(|value| value.try_into().ok()).ok_or_else(|| {
        let (bits, text) = (8 * size_of::<T>(), excerpt(text.trim()));
        failed(path, format!("{name} should be a decimal number of {bits} bits, not {text}"))
    })
}
