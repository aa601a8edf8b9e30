//! What is added to the environment.

use super::environment;
use crate::platform::{Changes, Findings, Rules};

fn additions(changes: &Changes) -> String {
    let words = changes.additions.iter().map(|(name, value)| format!("{name}={value}"));
    Vec::from_iter(words).join(" ")
}

#[test]
fn fork_safety_goes_by_libfabrics_version() {
    for (version, user, expected) in [
        ((1, 12), "", "RDMAV_FORK_SAFE=1"),
        ((1, 13), "", "FI_EFA_FORK_SAFE=1"),
        ((2, 0), "", "FI_EFA_FORK_SAFE=1"),
        ((2, 0), "FI_EFA_FORK_SAFE=0", ""),
        ((2, 0), "FI_EFA_USE_HUGE_PAGE=0", "FI_EFA_FORK_SAFE=1"),
        ((2, 0), "FI_EFA_USE_HUGE_PAGE=True", ""),
        ((2, 0), "RDMAV_HUGEPAGES_SAFE=0", ""),
    ] {
        let changes = Rules::default().fork_safety(version, &environment(user));
        assert_eq!(additions(&changes), expected, "{version:?} {user}");
    }
}

#[test]
fn nccl_gets_what_the_findings_call_for_and_the_user_has_not_set() {
    let rules = Rules { tuning: vec![("NCCL_BUFFSIZE", "8")], ..Rules::default() };
    let all = "NCCL_BUFFSIZE=8 NCCL_NVLS_ENABLE=0 NCCL_PROTO=simple NCCL_TOPO_FILE=/made";
    let own = "NCCL_BUFFSIZE=1 NCCL_NVLS_ENABLE=1 NCCL_PROTO=LL NCCL_TOPO_FILE=";
    for (nccl_version, has_write_order, file, user, expected) in [
        (Some(21804), false, Some("/made"), "", all),
        (Some(21804), false, Some("/made"), own, ""),
        (Some(21805), true, None, "", "NCCL_BUFFSIZE=8"),
        (None, false, None, "", "NCCL_BUFFSIZE=8 NCCL_PROTO=simple"),
    ] {
        let found = Findings { nccl_version, has_write_order, topology_file: file.map(Into::into) };
        assert_eq!(additions(&rules.nccl_variables(&found, &environment(user))), expected);
    }
}

#[test]
fn neuron_instances_get_no_setting_of_cudas() {
    let (rules, user) = (Rules { is_neuron: true, ..Rules::default() }, environment(""));
    let found = Findings { nccl_version: Some(21000), ..Findings::default() };
    assert_eq!(rules.fork_safety((1, 17), &user), Changes::default());
    assert_eq!(rules.nccl_variables(&found, &user), Changes::default());
}

#[test]
fn a_forced_protocol_draws_a_warning_only_if_it_is_unsafe() {
    let warns = |protocols: &str, has_write_order| {
        let user = [("NCCL_PROTO".into(), protocols.into())].into();
        let found = Findings { has_write_order, ..Findings::default() };
        Rules::default().nccl_variables(&found, &user).warning.is_some()
    };
    for safe in ["simple", " SIMPLE ", "^LL,LL128", "^ll128, ll", "Simple;allreduce:^LL,LL128;"] {
        assert!(!warns(safe, false), "{safe}");
    }
    for risky in ["LL", "Simple,LL128", "^LL", "^Simple", "", "reduce:Simple", "Simple;reduce:LL"] {
        assert!(warns(risky, false) && !warns(risky, true), "{risky}");
    }
}
