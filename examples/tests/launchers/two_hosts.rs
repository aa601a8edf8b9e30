//! The safe API on four ranks, which shared memory joins within each of two hosts and the fabric
//! between them.

use std::thread;
use std::time::Duration;

use bytelane::{AtomicOp, Job, Tag};
use bytelane_tests::{Launch, Launcher};

use crate::examples::{HALO, PING_PONG};

const RANKS: u32 = 4;

fn launch() -> Launch {
    Launch::new(Launcher::MpirunOnTwoHosts, RANKS as usize)
}

#[test]
fn the_examples_mix_both_transports() {
    for example in [PING_PONG, HALO] {
        let Some(outcome) = launch().env("BYTELANE_REPORT", "1").run(example) else { return };
        outcome.assert_spanned_hosts(RANKS as usize);
    }
}

#[test]
fn devices_that_share_a_context_of_the_nic_compute_the_same() {
    let sharing = launch().env("BYTELANE_DEVICES", "3").env("BYTELANE_NIC_CONTEXTS", "1");
    let Some(outcome) = sharing.env("BYTELANE_REPORT", "1").run(HALO) else { return };
    outcome.assert_spanned_hosts(RANKS as usize);
}

#[test]
fn a_device_that_is_taken_late_finds_its_messages_and_answers() {
    let answers = launch().answers(|| {
        let job = Job::builder().devices(2).join().unwrap();
        let (rank, opposite) = (job.rank(), (job.rank() + RANKS / 2) % RANKS);
        let mut early = job.device(0).unwrap();
        early.send((opposite, 1), Tag::new(1), format!("from {rank}").as_bytes()).unwrap();
        early.barrier().unwrap();
        thread::sleep(Duration::from_millis(200));

        let mut late = job.device(1).unwrap();
        let request = String::from_utf8(late.recv().unwrap().bytes().into()).unwrap();
        late.send(opposite, Tag::new(2), format!("{request} via {rank}").as_bytes()).unwrap();
        let reply = String::from_utf8(early.recv().unwrap().bytes().into()).unwrap();
        drop((early, late));
        job.leave().unwrap();
        reply
    });
    let Some(answers) = answers else { return };
    assert_eq!(answers, ["from 0 via 2", "from 1 via 3", "from 2 via 0", "from 3 via 1"]);
}

#[test]
fn local_and_remote_threads_draw_each_ticket_once() {
    const THREADS: u16 = 2;
    const DRAWS: usize = 200;
    let answers = launch().answers(|| {
        let job = Job::builder().devices(THREADS).join().unwrap();
        let window = job.device(0).unwrap().window(8).unwrap();
        let draw = |index| {
            let (mut device, counter) = (job.device(index).unwrap(), window.on(0).unwrap());
            let tickets = (0..DRAWS).map(|_| device.atomic(counter, AtomicOp::Add(1)).unwrap());
            tickets.map(|ticket| format!("{ticket} ")).collect::<String>()
        };
        let tickets = thread::scope(|scope| {
            let threads = Vec::from_iter((0..THREADS).map(|n| scope.spawn(move || draw(n))));
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        job.device(0).unwrap().barrier().unwrap();
        job.leave().unwrap();
        tickets
    });
    let Some(answers) = answers else { return };
    let words = answers.iter().flat_map(|answer| answer.split_whitespace());
    let mut tickets: Vec<usize> = words.map(|word| word.parse().unwrap()).collect();
    tickets.sort();
    assert_eq!(tickets, Vec::from_iter(0..RANKS as usize * usize::from(THREADS) * DRAWS));
}

#[test]
fn only_a_job_that_spans_hosts_loads_libfabric() {
    for (launcher, loads) in [(Launcher::Mpirun, false), (Launcher::MpirunOnTwoHosts, true)] {
        let launch = Launch::new(launcher, 2).env("LD_DEBUG", "files");
        let Some(outcome) = launch.run(PING_PONG) else { return };
        assert_eq!(outcome.assert_success().stderr.contains("libfabric.so"), loads, "{launcher:?}");
    }
}
