//! One discovery for all of a node's ranks, through a file in the launcher's folder for the job.
//!
//! A discovery reads thousands of files, and the kernel lets only one process at a time read a PCI
//! device's configuration.

use std::collections::BTreeSet;
use std::env;
use std::ffi::CString;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::{FlockOperation, flock};
use rustix::io::retry_on_intr;

use super::handle::{self, Handle, Input};

/// Loads what another rank has discovered. The first rank discovers, while the others wait.
pub(super) fn load(input: Input<'_>) -> io::Result<Handle> {
    let Some(mut file) = open(input) else { return handle::load(input) };
    let text = io::read_to_string(&file).ok().and_then(|text| CString::new(text).ok());
    if let Some(text) = text.filter(|text| !text.is_empty()) {
        drop(file);
        let copy = handle::load(Input::Xml { text: &text, is_this_node: true });
        return copy.or_else(|_| handle::load(input));
    }
    let handle = handle::load(input)?;
    if let Ok(xml) = handle.export_xml(Default::default())
        && fits_file_limit(xml.len())
    {
        _ = file.write_all(xml.as_bytes());
    }
    Ok(handle)
}

/// The file, locked. None unless the launcher has a folder that only this user can write.
fn open(input: Input<'_>) -> Option<File> {
    let folder = PathBuf::from(env::var_os("PMIX_SERVER_TMPDIR")?);
    let facts = fs::metadata(&folder).ok()?;
    if facts.uid() != rustix::process::geteuid().as_raw() || facts.mode() & 0o022 != 0 {
        return None;
    }
    // A folder may serve several jobs, and be on a file system that several nodes share.
    let node = fs::read("/proc/sys/kernel/random/boot_id").ok()?;
    let settings =
        env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"HWLOC_"));
    let scope = (BTreeSet::from_iter(settings), matches!(input, Input::ThisNodesCpus));
    let key = (env::var_os("PMIX_NAMESPACE")?, node, scope);
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
    let path = folder.join(format!("bytelane-topology-{hash:016x}.xml"));
    let file = File::options().read(true).append(true).create(true).open(path).ok()?;
    retry_on_intr(|| flock(&file, FlockOperation::LockExclusive)).ok().map(|()| file)
}

/// Going past it would raise SIGXFSZ.
fn fits_file_limit(len: usize) -> bool {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize);
    limit.current.is_none_or(|limit| len as u64 <= limit)
}
