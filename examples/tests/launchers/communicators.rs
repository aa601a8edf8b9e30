//! What communicators need real hosts, or other libraries, to show.

use std::time::Duration;

use bytelane::comm::Sum;
use bytelane::{Comm, Job, Result, Tag};
use bytelane_tests::{Launch, Launcher};
use mpi::traits::Communicator;

const TAG: Tag = Tag::new(0);

#[test]
fn each_host_is_a_node() {
    let answers = Launch::new(Launcher::MpirunOnTwoHosts, 4).answers(|| {
        let node = bytelane::run(|world| world.split_by_node()?.all_gather(&[world.rank()]));
        format!("{:?}", node.unwrap().into_vec())
    });
    answers.inspect(|answers| assert_eq!(*answers, ["[0, 1]", "[0, 1]", "[2, 3]", "[2, 3]"]));
}

/// Rank 1 sends only once rank 0's first receives have timed out.
async fn outlast_time_outs(world: &Comm) -> Result<u32> {
    let receive =
        || tokio::time::timeout(Duration::from_millis(5), world.recv_async::<u32>(1, TAG));
    if world.rank() == 1 {
        world.start_barrier().await?;
        return Ok(world.start_send(0, TAG, vec![7; 100_000]).await?[0]);
    }
    assert!(receive().await.is_err() && receive().await.is_err());
    let patiently = async {
        loop {
            if let Ok(received) = receive().await {
                break received;
            }
        }
    };
    let (received, passed) = tokio::join!(patiently, world.start_barrier());
    Ok(passed.and(received)?.0[99_999])
}

#[test]
fn tokio_times_receives_out_and_loses_nothing() {
    for launcher in [Launcher::Mpirun, Launcher::MpirunOnTwoHosts] {
        let answers = Launch::new(launcher, 2).answers(|| {
            let tokio =
                tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            bytelane::run(|world| tokio.block_on(outlast_time_outs(world))).unwrap().to_string()
        });
        answers.inspect(|answers| assert_eq!(*answers, ["7", "7"]));
    }
}

#[test]
fn a_job_beside_mpi_has_communicators_and_aborts_through_it() {
    let outcome = Launch::new(Launcher::Mpirun, 2).try_each_rank(|_| {
        let universe = mpi::initialize().unwrap();
        let ran = Job::join_mpi(&universe.world()).unwrap().run(|world| {
            let sum = world.all_reduce(universe.world().rank() as u8 + 20, Sum)?;
            (world.rank() == 1).then(|| world.job().abort(sum, "enough"));
            std::thread::sleep(Duration::MAX);
            world.barrier()
        });
        panic!("`run` has returned {ran:?}");
    });
    outcome.inspect(|it| assert_eq!(it.status.and_then(|it| it.code()), Some(41), "{it}"));
}
