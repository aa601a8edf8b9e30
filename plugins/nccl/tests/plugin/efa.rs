//! The plugin on the strict stand-in provider, posing as the EFA of a p5.

use std::{env, fs};

use bytelane_tests::Launch;
use tempfile::NamedTempFile;

use crate::abi::{Net, SYSTEM_ERROR, log};
use crate::devices::name;
use crate::instance::{efa, gpu, instance, switch};
use crate::job;
use crate::ring::Ring;
use crate::strict_library;
use crate::transfers::pass_on;

const MODES: &str = "efa context2 local virt_addr allocated prov_key key_size=4 inject_size=0";

/// Eight switches, each with a GPU and four NICs.
pub struct P5(NamedTempFile);

impl P5 {
    pub fn new() -> Self {
        let switches = (0..8).map(|at| {
            let bus = 0x11 + 0x10 * at;
            let pci = |device| format!("0000:{bus:02x}:0{device}.0");
            let nics = (0..4).map(|nic| efa(&pci(nic), &format!("efa{at}{nic}")));
            switch(bus, &(String::from_iter(nics) + &gpu(&pci(4))))
        });
        Self(instance("p5.48xlarge", &String::from_iter(switches)))
    }

    /// One rank, since the stand-in must see both ends. It follows these further `rules`.
    pub fn job(&self, rules: &str) -> Launch {
        let nics = Vec::from_iter((0..32).map(|at| format!("efa{}{}", at / 4, at % 4)));
        let job = job(1).env("HWLOC_XMLFILE", &self.0).env("BYTELANE_INTERFACES", "efa*");
        let job = job.env("STRICT_PROVIDER_NICS", nics.join(","));
        job.envs(strict_library::variables(&format!("{MODES} {rules}")))
    }
}

#[test]
fn a_p5_has_eight_devices_that_each_stripe_over_a_gpus_four_nics() {
    let p5 = P5::new();
    let job = p5.job("native_writes").env("BYTELANE_REQUIRE_GDR", "off");
    let outcome =
        job.env("CUDA_VISIBLE_DEVICES", "2").env("BYTELANE_REPORT", "1").each_rank(|rank| {
            let net = Net::start(12);
            assert_eq!(net.devices(), 8);
            assert_eq!(name(&net.properties(7).unwrap()), "bytelane-efa70+efa71+efa72+efa73");
            let file = fs::read_to_string(env::var("NCCL_TOPO_FILE").unwrap()).unwrap();
            assert_eq!(file.matches("ffff:ff:").count(), 8, "{file}");
            assert!(file.contains(r#"<pci busid="0000:81:00.0" link_speed="#), "{file}");
            assert_eq!(env::var("NCCL_PROTO").as_deref(), Ok("simple"));
            let ring = Ring::join(rank, &net, "ring");
            [5000, 1 << 20].into_iter().for_each(|len| pass_on(rank, &net, &ring, len));
        });
    let striped = "efa on efa00-rdm + efa01-rdm + efa02-rdm + efa03-rdm, native RMA";
    outcome.inspect(|outcome| assert!(outcome.stderr.contains(striped), "{outcome}"));
}

/// NCCL would take it for the device of that name that its own InfiniBand support has found.
#[test]
fn no_device_has_the_name_of_its_nic() {
    let p5 = P5::new();
    let job = p5.job("native_writes").env("BYTELANE_REQUIRE_GDR", "off");
    job.env("STRICT_PROVIDER_NICS", "efa00,efa10").each_rank(|_| {
        let net = Net::start(12);
        let names = Vec::from_iter((0..net.devices()).map(|at| name(&net.properties(at).unwrap())));
        assert_eq!(names, ["bytelane-efa00", "bytelane-efa10"]);
    });
}

#[test]
fn a_p5_refuses_an_efa_that_lacks_what_it_requires() {
    let p5 = P5::new();
    for (require_gdr, remedy) in
        [("auto", "BYTELANE_REQUIRE_GDR=off"), ("off", "BYTELANE_REQUIRE_NATIVE_WRITES=off")]
    {
        p5.job("ordered=9").env("BYTELANE_REQUIRE_GDR", require_gdr).each_rank(|_| {
            assert_eq!(Net::load(11).init(), Err(SYSTEM_ERROR));
            assert!(log().contains(remedy));
        });
    }
}
