//! Jobs that span two of a launcher's daemons, which both run on this machine.

use std::thread;
use std::time::Duration;

use bytelane_modex::{ProcessName, detect};

use crate::Starter;
use crate::scenarios::{LIMIT, check_every_record, join};

pub const HYDRA: Starter = Starter {
    command: "mpiexec.hydra -iface lo -launcher fork -hosts 127.0.0.2:2,127.0.0.3:1",
    kind: "pmi-1",
};
/// No rank runs under `mpirun` itself, whose host name the other daemons would take for their own.
#[cfg(feature = "pmix")]
pub const MPIRUN: Starter = Starter {
    command: "mpirun.openmpi --bind-to none --mca oob_tcp_if_include lo \
              --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo \
              --mca plm_rsh_agent ./tests/launchers/rsh-to-self --host 127.0.0.2:2,127.0.0.3:1",
    kind: "pmix",
};

pub fn records_cross_nodes(launch: &Starter) {
    let job_ids = launch.job(3).answers(|| {
        let mut launcher = join();
        let own = launcher.name();
        assert_eq!(launcher.local_size(), [2, 2, 1][own.rank as usize]);
        check_every_record(&mut *launcher);
        launcher.fence(LIMIT).unwrap();
        launcher.finalize().unwrap();
        own.job.to_string()
    });
    if let Some(ids) = job_ids {
        assert_eq!(ids[0], ids[2]);
    }
}

pub fn a_missing_remote_record_is_reported_in_time(launch: &Starter) {
    launch.run(3, || {
        let mut launcher = detect(Duration::from_secs(3)).unwrap();
        launcher.fence(LIMIT).unwrap();
        let own = launcher.name();
        if own.rank == 0 {
            let error = launcher.get(ProcessName { rank: 2, ..own }).unwrap_err();
            assert!(error.to_string().contains("rank 2 of job"), "{error}");
        }
        launcher.fence(LIMIT).unwrap();
        launcher.finalize().unwrap();
    });
}

pub fn a_lookup_on_a_node_that_has_finished_ends_in_time(launch: &Starter) {
    launch.run(3, || {
        let mut launcher = detect(Duration::from_secs(3)).unwrap();
        launcher.put(b"here").unwrap();
        launcher.fence(LIMIT).unwrap();
        let own = launcher.name();
        if own.rank == 0 {
            thread::sleep(Duration::from_secs(1));
            match launcher.get(ProcessName { rank: 2, ..own }) {
                Ok(value) => assert_eq!(value, b"here"),
                Err(error) => assert!(error.to_string().contains("left early"), "{error}"),
            }
        }
        launcher.finalize().unwrap();
    });
}
