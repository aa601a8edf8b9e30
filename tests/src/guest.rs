//! Jobs in the emulated machine of `scripts/with-soft-roce`.

use std::process::Command;
use std::time::Duration;

use crate::build::workspace_root;

/// For the first run, which downloads a kernel.
pub(crate) const PREPARATION: Duration = Duration::from_secs(300);

/// A command that boots the guest, and runs the program and arguments of `launcher` there.
/// They run as root, less the capabilities that lift limits: the guest has this machine's files
/// through a chroot, in which the kernel refuses user namespaces.
pub(crate) fn around(launcher: &Command, time_limit: Duration) -> Command {
    let mut command = Command::new(workspace_root().join("scripts/with-soft-roce"));
    command
        .args(["--time-limit", &time_limit.as_secs().to_string()])
        .arg(workspace_root().join("scripts/as-user"))
        .arg(launcher.get_program())
        .args(launcher.get_args());
    command
}
