//! What must hold under every launcher.

use std::time::{Duration, Instant};
use std::{env, thread};

use bytelane_modex::{
    Cookie, Error, Launcher, ProcessName, Record, TransportAddress, detect, detected_kind,
};

use crate::Starter;

pub const LIMIT: Duration = Duration::from_secs(30);

/// Rank 0's record fits in one PMI-1 value, and the others' take many.
fn record_of(name: ProcessName) -> Record {
    let cookie = Cookie::from_bytes([name.rank as u8; 16]);
    let mut record = Record::new(name, "a host=with spaces\n".into(), 1, cookie);
    record.addresses.push(TransportAddress {
        transport: "test".into(),
        bytes: (0..name.rank * 20_000).map(|i| (i % 251) as u8).collect(),
    });
    record
}

pub fn join() -> Box<dyn Launcher> {
    let mut launcher = detect(LIMIT).unwrap();
    launcher.publish(&record_of(launcher.name())).unwrap();
    launcher.fence(LIMIT).unwrap();
    launcher
}

pub fn check_every_record(launcher: &mut dyn Launcher) {
    let own = launcher.name();
    for rank in 0..launcher.size() {
        let peer = ProcessName { rank, ..own };
        assert!(launcher.lookup(peer).unwrap() == record_of(peer), "{peer}");
    }
}

pub fn ranks_exchange_records(launch: &Starter) {
    let reports = launch.job(4).answers(|| {
        assert_eq!(detected_kind(), Ok(launch.kind));
        let mut launcher = join();
        assert_eq!(launcher.kind(), launch.kind);
        assert_eq!((launcher.size(), launcher.local_size()), (4, 4));
        check_every_record(&mut *launcher);
        launcher.fence(LIMIT).unwrap();
        launcher.finalize().unwrap();
        launcher.name().rank.to_string()
    });
    if let Some(ranks) = reports {
        assert_eq!(ranks, ["0", "1", "2", "3"]);
    }
}

pub fn each_job_has_its_own_id(launch: &Starter) {
    let job_ids = || {
        launch.job(2).answers(|| {
            let mut launcher = join();
            launcher.finalize().unwrap();
            launcher.name().job.to_string()
        })
    };
    if let (Some(first), Some(second)) = (job_ids(), job_ids()) {
        assert_eq!((&first[0], &second[0]), (&first[1], &second[1]));
        assert_ne!(first[0], second[0]);
    }
}

pub fn a_record_outlasts_its_rank(launch: &Starter) {
    launch.run(2, || {
        let mut launcher = join();
        if launcher.name().rank == 0 {
            thread::sleep(Duration::from_secs(2));
            check_every_record(&mut *launcher);
        }
        launcher.finalize().unwrap();
    });
}

pub fn a_missing_record_is_reported_at_once(launch: &Starter) {
    launch.run(2, || {
        let mut launcher = detect(LIMIT).unwrap();
        let own = launcher.name();
        if own.rank == 0 {
            launcher.put(b"").unwrap();
        }
        launcher.fence(LIMIT).unwrap();

        assert_eq!(launcher.get(ProcessName { rank: 0, ..own }), Ok(Vec::new()));
        for (job, rank) in [(own.job, 1), (own.job, 2), (!own.job, 0)] {
            let name = ProcessName { job, rank };
            assert_eq!(launcher.get(name), Err(Error::NotPublished(name)));
        }
        launcher.finalize().unwrap();
    });
}

pub fn an_absent_rank_times_out(launch: &Starter) {
    let limit = Duration::from_millis(300);
    launch.run(2, || {
        let mut ranks = ["PMIX_RANK", "PMI_RANK", "PMI_ID"].iter().flat_map(env::var);
        if ranks.next().unwrap() == "1" {
            thread::sleep(Duration::from_secs(3));
            // Only because `mpirun` fails a job in which some ranks never connect.
            return detect(LIMIT).unwrap().finalize().unwrap();
        }
        let mut launcher = detect(LIMIT).unwrap();
        launcher.put(b"here").unwrap();
        let missing = Vec::from_iter((launch.kind == "pmix").then_some(1));
        let start = Instant::now();
        let outcome = launcher.fence(limit);
        assert_eq!(outcome, Err(Error::Timeout { limit, missing }));
        assert!((limit..10 * limit).contains(&start.elapsed()));
        launcher.finalize().unwrap();
    });
}

pub fn a_fence_resumes_after_a_time_out(launch: &Starter) {
    launch.run(2, || {
        let mut launcher = detect(LIMIT).unwrap();
        launcher.fence(LIMIT).unwrap();
        launcher.publish(&record_of(launcher.name())).unwrap();
        if launcher.name().rank == 0 {
            let early = launcher.fence(Duration::ZERO);
            assert!(matches!(early, Err(Error::Timeout { .. })), "{early:?}");
        } else {
            thread::sleep(Duration::from_secs(1));
        }
        launcher.fence(Duration::MAX).unwrap();
        check_every_record(&mut *launcher);
        launcher.finalize().unwrap();
    });
}

pub fn misuse_is_an_error(launch: &Starter) {
    launch.run(1, || {
        let mut launcher = join();
        let second = detect(LIMIT).err().unwrap().to_string();
        assert!(second.contains("only once"), "{second}");
        assert_eq!(launcher.put(b"again"), Err(Error::AlreadyPublished));
        check_every_record(&mut *launcher);

        launcher.finalize().unwrap();
        launcher.finalize().unwrap();
        assert_eq!(launcher.fence(LIMIT), Err(Error::Finalized));
        assert_eq!(launcher.get(launcher.name()), Err(Error::Finalized));
    });
}
