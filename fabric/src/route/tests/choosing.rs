use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::subsequence;

use super::{credentials, filter, seeded};
use crate::route::selection::{Candidate, links, rank, select};
use crate::route::wiring::Backing;
use crate::{MAX_RAILS, Result, Wishes, provider};

/// `nic` is an interface, and perhaps its address.
fn offer(provider: &str, nic: &str, speed: u64) -> Candidate {
    let (name, address) = nic.split_once(' ').unwrap_or((nic, ""));
    Candidate {
        provider: provider.into(),
        domain: name.into(),
        interface: name.into(),
        port: name.into(),
        address: address.parse().ok(),
        speed,
        is_up: true,
        is_rdma_device: !provider::is_software(provider),
        max_transfer: usize::MAX,
        ..Candidate::default()
    }
}

fn tcp(nic: &str, speed: u64) -> Candidate {
    offer("tcp", nic, speed)
}

fn cluster_node() -> Vec<Candidate> {
    let mut offers = vec![offer("shm", "shm", 0)];
    for provider in ["sockets", "udp;ofi_rxd", "tcp;ofi_rxm", "net"] {
        offers.extend([
            offer(provider, "lo 127.0.0.1/8", 0),
            offer(provider, "docker0 172.17.0.1/16", 10_000),
            offer(provider, "eth0 fe80::1/64", 1000),
            offer(provider, "eth0 fd00::1/64", 1000),
            offer(provider, "eth0 10.0.0.1/24", 1000),
            offer(provider, "ib0 10.1.0.1/24", 100_000),
        ]);
    }
    let verbs = offer("verbs;ofi_rxm", "ib0 10.1.0.1/24", 100_000);
    offers.push(Candidate { domain: "mlx5_0".into(), ..verbs });
    offers
}

fn wishes(providers: &str, interfaces: &str) -> Wishes {
    Wishes { providers: filter(providers), interfaces: filter(interfaces), ..Wishes::default() }
}

fn choice(seen: &[Candidate], wishes: &Wishes, fi_provider: Option<&str>) -> Result<String> {
    let chosen = rank(seen, wishes, fi_provider)?;
    let nics: Vec<_> = chosen.iter().map(|&at| &*seen[at].interface).collect();
    Ok(format!("{} on {}", seen[chosen[0]].provider, nics.join(" ")))
}

/// The address, or else the name, of each endpoint that is opened.
fn opened(seen: &[Candidate], wishes: &Wishes) -> String {
    let name = |it: &Candidate| it.address.map_or(it.interface.clone(), |it| it.addr().to_string());
    Vec::from_iter(select(seen, wishes, None).unwrap().into_iter().map(|at| name(&seen[at])))
        .join(" ")
}

fn by_default(seen: &[Candidate]) -> String {
    choice(seen, &Wishes::default(), None).unwrap()
}

#[test]
fn rdma_comes_first_and_then_the_fastest_tcp() {
    let order =
        ["efa", "cxi", "verbs;ofi_rxm", "psm3", "opx", "net", "tcp", "tcp;ofi_rxm", "sockets"];
    for best in 0..order.len() {
        let seen: Vec<_> = order[best..].iter().rev().map(|name| offer(name, "nic", 0)).collect();
        assert_eq!(by_default(&seen), format!("{} on nic", order[best]));
    }
}

#[test]
fn only_psm3_must_prove_its_hardware() {
    for (provider, chosen) in [("psm3", "tcp on eth0"), ("opx", "opx on nic")] {
        let unproven = Candidate { is_rdma_device: false, ..offer(provider, "nic", 0) };
        assert_eq!(by_default(&[unproven, tcp("eth0 10.0.0.1/24", 0)]), chosen);
    }
}

#[test]
fn settings_include_exclude_and_order() {
    for (providers, interfaces, chosen) in [
        ("auto", "auto", "verbs;ofi_rxm on ib0"),
        ("^verbs", "auto", "net on ib0 eth0"),
        ("^verbs,net", "auto", "tcp;ofi_rxm on ib0 eth0"),
        ("^rxm", "auto", "net on ib0 eth0"),
        ("TCP", "auto", "tcp;ofi_rxm on ib0 eth0"),
        ("tcp;rxm", "auto", "tcp;ofi_rxm on ib0 eth0"),
        ("efa,sockets,verbs", "auto", "sockets on ib0 eth0"),
        ("udp", "auto", "udp;ofi_rxd on ib0 eth0"),
        ("auto", "mlx5_0", "verbs;ofi_rxm on ib0"),
        ("auto", "eth0", "net on eth0"),
        ("auto", "^ib*", "net on eth0"),
        ("auto", "10.0.0.0/24", "net on eth0"),
        ("net", "eth0,ib0", "net on eth0 ib0"),
        ("auto", "^ib0,eth0", "net on docker0"),
        ("auto", "^ib0,eth0,docker0", "net on lo"),
        ("auto", "lo", "net on lo"),
    ] {
        let found = choice(&cluster_node(), &wishes(providers, interfaces), None);
        assert_eq!(found.unwrap(), chosen, "{providers} and {interfaces}");
    }
    let efa = [offer("efa", "efa_0-rdm", 0), offer("efa", "efa_1-rdm", 0)];
    assert_eq!(choice(&efa, &wishes("auto", "efa_1"), None).unwrap(), "efa on efa_1-rdm");
}

#[test]
fn fi_provider_admits_a_provider_that_is_never_chosen_unnamed() {
    let seen = [offer("udp;ofi_rxd", "eth0 10.0.0.1/24", 0)];
    for (value, serves) in [(None, false), (Some("^tcp"), false), (Some("UDP;rxd"), true)] {
        assert_eq!(choice(&seen, &Wishes::default(), value).is_ok(), serves, "{value:?}");
    }
}

#[test]
fn ipv4_is_preferred_and_a_link_local_address_never_serves() {
    let seen = cluster_node();
    let address = |interfaces| {
        let chosen = select(&seen, &wishes("auto", interfaces), None).ok()?;
        Some(seen[chosen[0]].address?.to_string())
    };
    assert_eq!(address("eth0").unwrap(), "10.0.0.1/24");
    assert_eq!(address("::/0").unwrap(), "fd00::1/64");
    assert_eq!(address("fe80::/10"), None);
}

#[test]
fn bridges_and_tunnels_yield_to_a_nic_whatever_speed_they_claim() {
    for (name, backing, chosen) in [
        ("docker0", Backing::Hardware, "eth0"),
        ("virbr0", Backing::LoneBridge, "eth0"),
        ("br-3f2a9c1d7e40", Backing::LoneBridge, "eth0"),
        ("mybridge", Backing::LoneBridge, "eth0"),
        ("tun0", Backing::Software, "eth0 tun0"),
        ("br-ex", Backing::Hardware, "br-ex eth0"),
    ] {
        let other = Candidate { backing, ..tcp(&format!("{name} 172.17.0.1/16"), 10_000) };
        assert_eq!(by_default(&[other, tcp("eth0 10.0.0.1/24", 0)]), format!("tcp on {chosen}"));
    }
}

#[test]
fn a_nic_that_is_down_or_carries_too_little_is_skipped() {
    let verbs = || offer("verbs;ofi_rxm", "ib0 10.1.0.1/24", 0);
    let wishes = Wishes { least_message: 9000, ..Wishes::default() };
    for unfit in
        [Candidate { is_up: false, ..verbs() }, Candidate { max_transfer: 8999, ..verbs() }]
    {
        let seen = [unfit, tcp("eth0 10.0.0.1/24", 0)];
        assert_eq!(choice(&seen, &wishes, None).unwrap(), "tcp on eth0");
    }
}

#[test]
fn tcp_listens_at_every_address_and_rdma_on_four_nics() {
    assert_eq!(
        opened(&cluster_node(), &wishes("net", "auto")),
        "10.1.0.1 10.0.0.1 172.17.0.1 fd00::1"
    );
    assert_eq!(opened(&cluster_node(), &wishes("net", "lo")), "127.0.0.1");
    let many = |provider, nic: &str| {
        let seen = (0..40).map(|n| offer(provider, &nic.replace('#', &n.to_string()), n));
        opened(&Vec::from_iter(seen), &Wishes::default())
    };
    assert_eq!(many("verbs;ofi_rxm", "e# 10.#.0.1/24"), "10.39.0.1 10.38.0.1 10.37.0.1 10.36.0.1");
    assert_eq!(many("tcp", "e# 10.#.0.1/24").split(' ').count(), MAX_RAILS);
    assert_eq!(many("tcp", "eth0 fd00::1#/64"), "fd00::139 fd00::138");
}

#[test]
fn interfaces_that_were_named_for_tcp_leave_rdma_alone() {
    for (providers, names, chosen) in [
        ("auto", "eth0", "10.1.0.1"),
        ("net", "eth0", "10.0.0.1 fd00::1"),
        ("net", "^ib0,docker0,::/0", "10.0.0.1"),
        ("net", "lo", "127.0.0.1"),
        ("net", "absent0", "10.1.0.1 10.0.0.1 172.17.0.1 fd00::1"),
    ] {
        let wishes = Wishes { tcp_interfaces: filter(names), ..wishes(providers, "auto") };
        assert_eq!(opened(&cluster_node(), &wishes), chosen, "{names}");
    }
}

#[test]
fn equal_nics_are_in_the_order_of_their_names() {
    let seen = [tcp("eth2 10.2.0.1/24", 0), tcp("eth1 10.1.0.1/24", 0)];
    assert_eq!(by_default(&seen), "tcp on eth1 eth2");
}

#[test]
fn the_nearest_nics_serve_alone_unless_they_are_slow() {
    let seen = [("a", 100_000), ("b", 100_000), ("c", 1000)].map(|(name, speed)| Candidate {
        pci: Some(format!("0000:0{name}:00.0")),
        ..offer("efa", name, speed)
    });
    for (nearest, chosen) in
        [("0000:0B:00.0", "b"), ("b", "b"), ("0000:0c:00.0", "a b c"), ("", "a b c")]
    {
        let wishes = Wishes { nearest: vec![nearest.into()], ..Wishes::default() };
        assert_eq!(opened(&seen, &wishes), chosen);
    }
}

#[test]
fn ranks_whose_nearest_nics_are_on_different_subnets_keep_one_in_common() {
    let seen = [("a", "10.1.0.1"), ("b", "10.2.0.1"), ("c", "10.1.0.2")].map(|(name, ip)| {
        let nic = offer("verbs;ofi_rxm", &format!("{name} {ip}/24"), 100_000);
        Candidate { pci: Some(format!("0000:0{name}:00.0")), ..nic }
    });
    for (nearest, speeds) in
        [("a", &[("a", true)][..]), ("b", &[("b", true), ("a", false)]), ("c", &[("c", true)])]
    {
        let wishes = Wishes { nearest: vec![format!("0000:0{nearest}:00.0")], ..Wishes::default() };
        let chosen = select(&seen, &wishes, None).unwrap();
        let chosen: Vec<_> = chosen.into_iter().map(|at| seen[at].clone()).collect();
        let stated = links(&chosen, &wishes).unwrap().into_iter().map(|link| link.speed > 0);
        let found: Vec<_> = chosen.iter().map(|nic| &*nic.interface).zip(stated).collect();
        assert_eq!(found, speeds);
    }
}

#[test]
fn only_the_slingshot_nics_of_the_job_serve() {
    let seen = ["cxi0", "cxi1"].map(|name| offer("cxi", name, 0));
    let granted = credentials(&[("SLINGSHOT_DEVICES", "cxi1"), ("SLINGSHOT_SVC_IDS", "5")]);
    let wishes = Wishes { credentials: granted.unwrap(), ..Wishes::default() };
    assert_eq!(choice(&seen, &wishes, None).unwrap(), "cxi on cxi1");
    assert_eq!(by_default(&seen), "cxi on cxi0 cxi1");
}

#[test]
fn no_choice_is_an_error_that_shows_the_settings_and_what_there_is() {
    let error = |seen: &[Candidate]| {
        choice(seen, &wishes("efa", "^eth9"), Some("^psm3")).unwrap_err().to_string()
    };
    let message = error(&cluster_node());
    for part in
        ["PROVIDERS=efa", "INTERFACES=^eth9", "FI_PROVIDER=^psm3", "net, ", "ib0 (10.1.0.1/24)"]
    {
        assert!(message.contains(part), "{message}");
    }
    assert!(error(&[]).contains("FI_PROVIDER=^psm3; see what `fi_info"), "{}", error(&[]));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_choice_obeys_the_rules_in_any_order_of_offers(
        seen in subsequence(cluster_node(), 0..12).prop_shuffle(),
        barred in prop_oneof![Just("ib0"), Just("eth0"), Just("lo")],
    ) {
        let wishes = wishes("^sockets", &format!("^{barred}"));
        let reversed: Vec<_> = seen.iter().rev().cloned().collect();
        prop_assert_eq!(choice(&seen, &wishes, None), choice(&reversed, &wishes, None));

        let is_fit = |offer: &&Candidate| {
            matches!(&*offer.provider, "verbs;ofi_rxm" | "net" | "tcp;ofi_rxm")
                && offer.interface != barred
                && !offer.to_string().contains("fe80")
        };
        let is_real = |offer: &&Candidate| matches!(&*offer.interface, "eth0" | "ib0");
        let is_rdma = |offer: &&Candidate| offer.provider == "verbs;ofi_rxm";
        let fit: Vec<_> = seen.iter().filter(is_fit).collect();
        let chosen = rank(&seen, &wishes, None).unwrap_or_default();
        let chosen: Vec<_> = chosen.into_iter().map(|at| &seen[at]).collect();

        prop_assert_eq!(chosen.is_empty(), fit.is_empty());
        prop_assert!(chosen.iter().all(|one| is_fit(one) && one.provider == chosen[0].provider));
        prop_assert!(!fit.iter().any(is_real) || chosen.iter().all(is_real));
        prop_assert!(!fit.iter().any(is_rdma) || chosen.iter().all(is_rdma));
        let interfaces: BTreeSet<_> = chosen.iter().map(|one| &one.interface).collect();
        prop_assert_eq!(interfaces.len(), chosen.len());
        let opened = select(&seen, &wishes, None).unwrap_or_default();
        prop_assert!(opened.iter().all(|&at| is_fit(&&seen[at]) && seen[at].provider == chosen[0].provider));
    }
}
