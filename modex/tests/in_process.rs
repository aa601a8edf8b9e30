//! Jobs made of threads.

use std::thread;
use std::time::Duration;

use bytelane_modex::{Cookie, Error, InProcess, Launcher, Modex, ProcessName, Record};

const LIMIT: Duration = Duration::from_secs(30);

fn record_of(name: ProcessName) -> Record {
    Record::new(name, "here".into(), 1, Cookie::from_bytes([0; 16]))
}

#[test]
fn ranks_see_each_other_after_a_fence() {
    thread::scope(|scope| {
        for mut launcher in InProcess::job(4) {
            scope.spawn(move || {
                let own = launcher.name();
                launcher.publish(&record_of(own)).unwrap();
                for rank in 0..4 {
                    launcher.fence(LIMIT).unwrap();
                    let peer = ProcessName { rank, ..own };
                    assert_eq!(launcher.lookup(peer), Ok(record_of(peer)));
                }
            });
        }
    });
}

#[test]
fn a_fence_names_the_missing_ranks_and_can_resume() {
    let mut job = InProcess::job(3);
    let limit = Duration::from_millis(10);
    let timeout = |missing| Err(Error::Timeout { limit, missing });
    assert_eq!(job[1].fence(limit), timeout(vec![0, 2]));
    assert_eq!(job[0].fence(limit), timeout(vec![2]));
    for rank in [2, 1, 0] {
        assert_eq!(job[rank].fence(limit), Ok(()));
    }
    assert_eq!(job[0].fence(limit), timeout(vec![1, 2]));
}

#[test]
fn lookups_are_checked() {
    let mut job = InProcess::job(2);
    let (wanted, found) = (job[0].name(), job[1].name());
    job[0].publish(&record_of(found)).unwrap();
    let misnamed = job[1].lookup(wanted);
    assert_eq!(misnamed, Err(Error::WrongProcess { wanted, found }));

    let beyond = ProcessName { rank: 2, ..wanted };
    let stranger = InProcess::job(1)[0].name();
    for name in [found, beyond, stranger] {
        assert_eq!(job[0].lookup(name), Err(Error::NotPublished(name)));
    }
}

#[test]
fn a_rank_publishes_once_and_its_value_outlasts_it() {
    let mut job = InProcess::job(2);
    let name = job[0].name();
    job[0].put(b"first").unwrap();
    assert_eq!(job[0].put(b"second"), Err(Error::AlreadyPublished));
    job[0].finalize().unwrap();
    job[0].finalize().unwrap();
    assert_eq!(job[0].get(name), Err(Error::Finalized));
    assert_eq!(job[1].get(name).unwrap(), b"first");
}
