//! Reading the text files that users and the kernel supply.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

/// Fails with [`ErrorKind::FileTooLarge`] past `limit` bytes, so an endless file ends too.
pub(crate) fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let cause = format!("it is larger than the limit of {limit} bytes");
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

/// The start of some bad input, quoted for an error.
pub(crate) fn excerpt(text: &str) -> String {
    const LENGTH: usize = 60;
    let ellipsis = if text.chars().nth(LENGTH).is_some() { "..." } else { "" };
    format!("{:?}{ellipsis}", String::from_iter(text.chars().take(LENGTH)))
}
