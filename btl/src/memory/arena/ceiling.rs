//! The most memory that this process could ever have. Asked for more, the kernel would try until the
//! out-of-memory killer stepped in.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use crate::{Error, Result};

const CGROUPS: &str = "/sys/fs/cgroup";

struct Ceiling {
    bytes: u64,
    /// What sets it.
    origin: String,
}

/// Refuses `len` bytes that cannot fit beside the `held` ones.
pub(super) fn check(len: usize, held: u64) -> Result<()> {
    static CEILING: LazyLock<Ceiling> = LazyLock::new(|| {
        let system = rustix::system::sysinfo();
        let bytes = system.totalram as u64 * u64::from(system.mem_unit);
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        lowest_limit(Path::new(CGROUPS), &memberships)
            .filter(|limit| limit.bytes < bytes)
            .unwrap_or(Ceiling { bytes, origin: "this node's memory".into() })
    });
    let Ceiling { bytes, origin } = &*CEILING;
    if held.saturating_add(len as u64) > *bytes {
        return Err(Error::Invalid(format!(
            "cannot allocate {len} bytes beside the {held} in use, since {origin} is {bytes}; \
             ask for less, or give the job more"
        )));
    }
    Ok(())
}

/// A control group is bound by its ancestors' limits too. A container sees its own as the root.
fn lowest_limit(root: &Path, memberships: &str) -> Option<Ceiling> {
    let hierarchies = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        match controllers {
            "" => Some((root.to_owned(), group, "memory.max")),
            "memory" => Some((root.join("memory"), group, "memory.limit_in_bytes")),
            _ => None,
        }
    });
    let files = hierarchies.flat_map(|(top, group, file)| {
        Path::new(group).ancestors().map(move |group| top.join(group).join(file))
    });
    let limits = files.filter_map(|file| {
        let bytes = fs::read_to_string(&file).ok()?.trim().parse().ok()?;
        Some(Ceiling { bytes, origin: format!("the limit in {}", file.display()) })
    });
    limits.min_by_key(|limit| limit.bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_group_counts_in_either_version() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/step/memory.max", "max\n"),
            ("job/memory.max", "3000\n"),
            ("other/memory.max", "1\n"),
            ("memory/job/memory.limit_in_bytes", "5000\n"),
            ("memory/memory.limit_in_bytes", "4000\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        let lowest = |memberships| lowest_limit(root.path(), memberships).map(|limit| limit.bytes);
        assert_eq!(lowest("0::/job/step\n"), Some(3000));
        assert_eq!(lowest("5:cpu:/other\n4:memory:/job\n0::/\n"), Some(4000));
        assert_eq!(lowest("0::/\n"), None);
    }
}
