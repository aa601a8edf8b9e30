//! Jobs on networks that are made up for them. Whenever a path exists the job runs, and on the fastest.

use bytelane_tests::{Job, Outcome, TwoHosts, c_program, for_each_seed, skip_unless_bytelane};

use crate::floods;

/// What each host sends.
const BULK: u64 = 32 << 20;
/// More than a path that is only tried carries.
const CHATTER: u64 = 64 << 10;

/// Each rank sees its host's made-up NICs in sysfs.
const WITH_NICS: &str = r#"exec unshare --mount sh -c \
    'mount --bind /run/nics/$(hostname) /sys/class/net && exec "$@"' sh "$@""#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Direct,
    Routed,
    /// Both hosts have the subnet, and no cable joins them.
    Uncabled,
    /// The router drops everything.
    Blocked,
    /// Only this host has it.
    Lone(usize),
    Tunnel,
}

#[derive(Clone, Copy, Debug)]
struct Link {
    kind: Kind,
    /// In Mbit/s.
    speed: u32,
    is_ipv6: bool,
    /// This host has a further address there, which the other cannot reach.
    alias: Option<usize>,
}

const PLAIN: Link = Link { kind: Kind::Direct, speed: 10_000, is_ipv6: false, alias: None };

impl Link {
    fn random(rng: &mut fastrand::Rng) -> Self {
        use Kind::*;
        let kinds = [Direct, Direct, Routed, Routed, Uncabled, Blocked, Lone(0), Lone(1), Tunnel];
        let (kind, speed) =
            (rng.choice(kinds).unwrap(), rng.choice([1000, 10_000, 10_000, 100_000]).unwrap());
        Self {
            kind,
            speed,
            is_ipv6: rng.u8(..3) == 0,
            alias: Some(rng.usize(..6)).filter(|&host| host < 2),
        }
    }

    fn name(self, number: usize) -> String {
        format!("{}{number}", if self.kind == Kind::Tunnel { "tun" } else { "net" })
    }

    fn works(self) -> bool {
        matches!(self.kind, Kind::Direct | Kind::Routed | Kind::Tunnel)
    }

    fn has_end(self, host: usize) -> bool {
        self.kind != Kind::Lone(1 - host)
    }

    /// A routed link has a subnet for each host.
    fn address(self, number: usize, host: usize, last: usize) -> (String, &'static str) {
        let subnet = if matches!(self.kind, Kind::Routed | Kind::Blocked) { host } else { 0 };
        match self.is_ipv6 {
            true => (format!("fd00:{number}:{subnet}::{last}"), "/64"),
            false => (format!("10.2{number}.{subnet}.{last}"), "/24"),
        }
    }

    /// Each link has a namespace of its own, as its router or its switch. That lasts until bytes are counted.
    fn commands(self, number: usize) -> String {
        let (name, middle) = (self.name(number), format!("middle{number}"));
        let forwards = u8::from(self.kind == Kind::Routed);
        let mut commands = format!(
            "ip netns add {middle}
             ip netns exec {middle} sleep infinity &
             ip netns exec {middle} sh -c 'cd /proc/sys/net; echo 0 >ipv6/conf/default/accept_dad
                 echo {forwards} | tee ipv4/ip_forward >ipv6/conf/all/forwarding'
             ip -n {middle} link add switch up type bridge\n"
        );
        for (at, host) in TwoHosts::NAMES.into_iter().enumerate().filter(|it| self.has_end(it.0)) {
            let ((own, len), (router, _)) =
                (self.address(number, at, at + 1), self.address(number, at, 9));
            let (peer, nic) =
                (self.address(number, 1 - at, 2 - at).0, format!("/run/nics/{host}/{name}"));
            commands += &format!(
                "ip -n {host} link add {name} index 5{number} up type veth peer name to{at} index 6{at} netns {middle}
                 ip -n {middle} link set to{at} up
                 mkdir -p {nic}; echo {} >{nic}/speed\n",
                self.speed
            );
            if self.kind != Kind::Tunnel {
                commands += &format!("mkdir {nic}/device\n");
            }
            if self.alias == Some(at) {
                commands += &format!("ip -n {host} address add 10.0.{number}.7/32 dev {name}\n");
            }
            commands += &format!("ip -n {host} address add {own}{len} dev {name}\n");
            commands += &match self.kind {
                Kind::Direct | Kind::Tunnel => {
                    format!("ip -n {middle} link set to{at} master switch\n")
                }
                Kind::Routed | Kind::Blocked => format!(
                    "ip -n {middle} address add {router}{len} dev to{at}
                     ip -n {host} route add {peer} via {router}\n"
                ),
                Kind::Uncabled | Kind::Lone(_) => String::new(),
            };
            commands += &format!(
                "until ip -n {host} link show {name} | grep -q 'state UP'; do sleep 0.02; done\n"
            );
        }
        commands
    }
}

fn hosts() -> Option<TwoHosts> {
    if skip_unless_bytelane() { None } else { TwoHosts::or_skip() }
}

/// The launcher has `eth1` to itself.
fn on_links(job: Job, hosts: TwoHosts, links: &[Link]) -> Job {
    let job = job
        .across(hosts)
        .after("mkdir -p /run/nics/hosta /run/nics/hostb")
        .through_script(WITH_NICS);
    let job = job.env("BYTELANE_INTERFACES", "^eth1").env("BYTELANE_REPORT", "1");
    links.iter().enumerate().fold(job, |job, (number, link)| job.after(&link.commands(number)))
}

fn bulk_transfer() -> Job {
    floods::mutual("8", &(BULK / 8).to_string())
}

#[track_caller]
fn assert_carried_by(wanted: &[usize], links: &[Link], outcome: &Outcome) {
    outcome.assert_spanned_hosts(2);
    let share = BULK / wanted.len() as u64;
    for (number, link) in links.iter().enumerate() {
        let expected = if wanted.contains(&number) { share / 2..2 * share } else { 0..CHATTER };
        for (_, host) in TwoHosts::NAMES.into_iter().enumerate().filter(|it| link.has_end(it.0)) {
            let sent = outcome.bytes_sent(host, &link.name(number));
            assert!(
                expected.contains(&sent),
                "{host} sent {sent} bytes on link {number} of {links:#?} in {outcome}"
            );
        }
    }
}

fn assert_runs_on_the_fastest(hosts: TwoHosts, links: &[Link]) {
    let merit = |link: &Link| link.works().then_some((link.kind != Kind::Tunnel, link.speed));
    let best = links.iter().map(merit).max().flatten().expect("some link works");
    let mut wanted = Vec::from_iter((0..links.len()).filter(|&at| merit(&links[at]) == Some(best)));
    let outcome = on_links(bulk_transfer(), hosts, links).run();
    if !best.0 {
        // Tunnels are never striped over, and any of the best will do.
        wanted.sort_by_key(|&at| outcome.bytes_sent("hosta", &links[at].name(at)) < CHATTER);
        wanted.truncate(1);
    }
    assert_carried_by(&wanted, links, &outcome);
}

#[test]
fn a_random_network_carries_the_job_on_its_fastest_paths() {
    let Some(hosts) = hosts() else { return };
    for_each_seed(10, |rng| {
        let mut links = Vec::from_iter((0..rng.usize(2..=4)).map(|_| Link::random(rng)));
        while !links.iter().any(|link| link.works()) {
            links[0] = Link::random(rng);
        }
        assert_runs_on_the_fastest(hosts, &links);
    });
}

#[test]
fn the_one_path_that_works_may_be_the_last_of_many() {
    let Some(hosts) = hosts() else { return };
    let dead = [Kind::Uncabled, Kind::Blocked].map(|kind| Link { kind, speed: 100_000, ..PLAIN });
    let last = Link { kind: Kind::Routed, is_ipv6: true, alias: Some(0), ..PLAIN };
    assert_runs_on_the_fastest(hosts, &[&dead[..], &dead, &dead, &[last]].concat());
}

#[test]
fn when_no_route_works_each_is_listed() {
    let Some(hosts) = hosts() else { return };
    let links = [Kind::Uncabled, Kind::Blocked].map(|kind| Link { kind, ..PLAIN });
    let outcome = on_links(Job::new(c_program("pair")), hosts, &links)
        .env("BYTELANE_PEER_TIMEOUT", "2")
        .run();
    let lists_both = |line: &str| {
        ["no route has worked", "net0, 10.20.0.", "net1, 10.21.", "doctor --hosts"]
            .iter()
            .all(|it| line.contains(it))
    };
    assert!(!outcome.succeeded() && outcome.stderr.lines().any(lists_both), "{outcome}");
}

/// Its switch stops forwarding, so both hosts still see a carrier.
#[test]
fn traffic_moves_off_a_path_that_dies() {
    let Some(hosts) = hosts() else { return };
    let cut =
        "(until [ $(cat /sys/class/net/net0/statistics/tx_bytes) -gt 4000000 ]; do sleep 0.01; done
               ip -n middle0 link set to0 nomaster) &";
    for (spare, count, len) in
        [(1000, "40000", "1000"), (1000, "64", "4194304"), (10_000, "64", "4194304")]
    {
        let job =
            on_links(floods::mutual(count, len), hosts, &[PLAIN, Link { speed: spare, ..PLAIN }]);
        let outcome = job.after(cut).env("BYTELANE_PEER_TIMEOUT", "4").run();
        let routes = outcome.assert_spanned_hosts(2).routes();
        assert!(
            routes
                .iter()
                .any(|it| it.details.contains(" on net1, ")
                    && it.details.contains("after trying net0")),
            "{outcome}"
        );
    }
}

/// The fast link would carry the job.
#[test]
fn what_open_mpi_and_libfabric_were_told_holds_unless_bytelane_is_told_otherwise() {
    let Some(hosts) = hosts() else { return };
    let links = [Link { speed: 100_000, ..PLAIN }, PLAIN];
    let job = || {
        let job =
            on_links(bulk_transfer(), hosts, &links).after("unset OMPI_MCA_btl_tcp_if_include");
        job.env("BYTELANE_INTERFACES", "")
    };
    let in_file = "export HOME=/run; mkdir ~/.openmpi; echo 'btl_tcp_if_include = 10.21.0.0/16' >~/.openmpi/mca-params.conf";
    for (job, link) in [
        (job().mca("btl_tcp_if_exclude", "lo,eth1,net0"), 1),
        (job().after(in_file), 1),
        (job().env("FI_TCP_IFACE", "net1"), 1),
        (job().mca("btl_tcp_if_include", "net1").env("BYTELANE_INTERFACES", "net0"), 0),
    ] {
        assert_carried_by(&[link], &links, &job.run());
    }
}

#[test]
fn a_range_of_ports_is_kept_to() {
    let Some(hosts) = hosts() else { return };
    let firewall =
        "ip -n middle0 rule add ipproto tcp sport 32768-60999 dport 32768-60999 blackhole";
    let job = || {
        on_links(Job::new(c_program("collectives")), hosts, &[Link { kind: Kind::Routed, ..PLAIN }])
            .ranks(4)
            .after(firewall)
    };
    for job in [
        job().mca("btl_tcp_port_min_v4", "20020").mca("btl_tcp_port_range_v4", "2"),
        job().env("FI_TCP_PORT_LOW_RANGE", "20020").env("FI_TCP_PORT_HIGH_RANGE", "20040"),
        job().env("BYTELANE_PORTS", "20020-20029"),
    ] {
        job.assert_passes();
    }
    let outcome = job().env("BYTELANE_PORTS", "20020").run();
    assert!(!outcome.succeeded() && outcome.stderr.contains("20020"), "{outcome}");
}
