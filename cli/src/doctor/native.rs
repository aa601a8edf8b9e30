//! What two sibling ranks of the Rust API get. This needs no component.

use std::fs;

use super::check::Finding;
use super::job::{self, Launcher};
use super::rank;
use super::trial::Trial;

pub fn start(launcher: &Launcher) -> Trial {
    job::start(launcher.plain().arg("--native-rank"))
}

pub fn transfer(trial: &Trial) -> Finding {
    let remedy = "mend any failure above, and see that `mpirun -n 2 true` works";
    match (trial.delivered(), trial.fact(rank::DELIVERED), trial.routes().next()) {
        (Err(error), ..) => Finding::failed(error, remedy),
        (_, Some(what), Some(route)) => Finding::ok(format!("{what}, by {route}")),
        _ => Finding::failed("the ranks reported no route", remedy),
    }
}

pub fn single_copy(trial: &Trial) -> Finding {
    let mut routes = trial.routes().filter(|route| route.starts_with("shm")).peekable();
    if routes.peek().is_none() {
        return Finding::skipped("it needs a transfer through shared memory");
    }
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok();
    let scope = scope.and_then(|text| text.trim().parse().ok());
    let yama = scope.map_or("no Yama".into(), |scope| format!("Yama's ptrace_scope is {scope}"));
    match routes.find_map(|route| route.get(route.find("two copies")?..)) {
        None => Finding::ok(format!("cross-memory attach works between sibling ranks; {yama}")),
        Some(fallback) => Finding::warning(
            format!("long messages take {fallback}; {yama}"),
            remedy_for(fallback, scope),
        ),
    }
}

fn remedy_for(fallback: &str, ptrace_scope: Option<u8>) -> &'static str {
    match ptrace_scope {
        _ if fallback.contains("single_copy") => "unset BYTELANE_SINGLE_COPY",
        _ if fallback.contains("pid") => "start all of a node's ranks in one pid namespace",
        Some(2) => "have an administrator run `sysctl kernel.yama.ptrace_scope=1`",
        Some(3) => "have an administrator set kernel.yama.ptrace_scope=1, and reboot",
        _ => {
            "allow process_vm_readv and process_vm_writev in the seccomp profile \
             (Docker: --cap-add SYS_PTRACE)"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yama_is_blamed_only_where_naming_a_ptracer_cannot_help() {
        let denied = "two copies (process_vm_readv: Operation not permitted (os error 1))";
        let blames_yama = |scope| remedy_for(denied, scope).contains("yama");
        let scopes = [None, Some(0), Some(1), Some(2), Some(3)];
        assert_eq!(scopes.map(blames_yama), [false, false, false, true, true]);
    }
}
