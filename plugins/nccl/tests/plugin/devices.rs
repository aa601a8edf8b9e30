//! The devices that NCCL is shown.

use std::ffi::{CStr, c_char};
use std::{env, fs};

use zerocopy::FromBytes;

use crate::abi::{HOST, Net, VERSIONS, until};
use crate::instance::{gpu, instance};
use crate::job;

pub fn field<T: FromBytes>(properties: &[u8], offset: usize) -> T {
    T::read_from_prefix(&properties[offset..]).unwrap().0
}

pub fn name(properties: &[u8]) -> &'static str {
    // SAFETY: the first field is a string that lasts.
    unsafe { CStr::from_ptr(field::<usize>(properties, 0) as *const c_char) }.to_str().unwrap()
}

#[test]
fn every_version_gets_each_of_its_properties_and_no_more() {
    job(1).env("BYTELANE_NCCL_LATENCY", "12.5us").each_rank(|_| {
        for (version, size) in VERSIONS.zip([48, 56, 64, 104, 104, 112, 128]) {
            let net = Net::start(version);
            let found = net.properties(0).unwrap();
            assert_eq!((net.devices(), name(&found)), (1, "bytelane-lo"));
            assert_eq!(field::<[u64; 2]>(&found, 8), [0, 0], "PCI path and GUID");
            let added = version.clamp(7, 9) as usize - 7;
            let mut ints = [vec![HOST], vec![0; added]].concat();
            ints.extend([10_000, 1, 12.5_f32.to_bits() as i32, 65536, 8]);
            ints.extend(&[0, 0, 1, 0][..[0, 2, 2, 4, 4, 4, 4][version as usize - 6]]);
            assert_eq!(field::<[i32; 12]>(&found, 24)[..ints.len()], ints, "version {version}");
            let limits = if version == 12 { 104 } else { 88 };
            assert!(version < 9 || field::<[usize; 2]>(&found, limits) == [1 << 30; 2]);
            assert!(version < 11 || field::<i32>(&found, limits + 16) == 1);
            assert!(version < 12 || field::<[i16; 2]>(&found, 124) == [-1; 2]);
            assert!(found[size..].iter().all(|&byte| byte == 0xaa), "version {version}");
        }
    });
}

#[test]
fn a_p3dn_shows_each_nic_four_times_and_each_copy_connects() {
    let file = instance("p3dn.24xlarge", "");
    job(1).env("HWLOC_XMLFILE", &file).each_rank(|_| {
        let net = Net::start(6);
        assert_eq!(net.devices(), 4);
        for device in 0..4 {
            let found = net.properties(device).unwrap();
            assert_eq!(name(&found), format!("bytelane-lo#{device}"));
            assert_eq!((field(&found, 28), field(&found, 36)), ([2500, device + 1], 150_f32));
            let (listener, mut handle) = net.listen(device).unwrap();
            let sending = until(|| net.connect(3 - device, &mut handle).unwrap());
            net.close_receive(until(|| net.accept(listener).unwrap()));
            net.close_send(sending);
            net.close_listener(listener);
        }
    });
}

#[test]
fn a_p4d_gets_its_variables_and_a_file_with_its_hidden_switches() {
    let file = instance("p4d.24xlarge", &(gpu("0000:90:1c.0") + &gpu("0000:90:1d.0")));
    let job = job(1).env("HWLOC_XMLFILE", &file).env("CUDA_VISIBLE_DEVICES", "0");
    job.env("NCCL_BUFFSIZE", "4096").each_rank(|_| {
        Net::start(11);
        let found = ["NCCL_BUFFSIZE", "NCCL_P2P_NET_CHUNKSIZE", "FI_EFA_FORK_SAFE"].map(env::var);
        assert_eq!(found.map(Result::unwrap), ["4096", "524288", "1"]);
        let text = fs::read_to_string(env::var("NCCL_TOPO_FILE").unwrap()).unwrap();
        let marks = ["numaid=\"1\"", "ffff:ff:01.0", "0000:90:1c.0", "0000:90:1d.0", "</pci>"];
        assert!(marks.map(|mark| text.find(mark).expect(mark)).is_sorted(), "{text}");
    });
}
