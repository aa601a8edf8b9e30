//! The plugin between hosts, with no setting to guide it.

use bytelane_tests::Launcher;

use crate::abi::Net;
use crate::job_under;
use crate::ring::Ring;
use crate::transfers::{REQUESTS, pass_on};

#[test]
fn a_transfer_uses_both_links() {
    const LEN: usize = 1 << 20;
    let job = job_under(Launcher::ShellOnTwoHosts, 2).without_env("BYTELANE_INTERFACES");
    let outcome = job.env("BYTELANE_REPORT", "1").each_rank(|rank| {
        let net = Net::start(11);
        assert_eq!(net.devices(), 1);
        pass_on(rank, &net, &Ring::join(rank, &net, "ring"), LEN);
    });
    let Some(outcome) = outcome else { return };
    for (host, link) in [("hosta", "eth1"), ("hosta", "eth2"), ("hostb", "eth1"), ("hostb", "eth2")]
    {
        assert!(outcome.bytes_sent(host, link) > (REQUESTS * LEN / 4) as u64, "{outcome}");
    }
    assert!(outcome.stderr.contains("(hostb): fabric, "), "{outcome}");
}
