//! Jobs whose ranks are processes. Real launchers end a job when one rank dies, so the test serves
//! PMI-1 itself, on each rank's standard input.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::sync::{Barrier, Mutex};
use std::{env, thread};

use bytelane::Job;
use rustix::process::{Signal, getpid, kill_process, set_parent_process_death_signal};

use crate::ranks::{Changes, builder};
use crate::rerun::{Child, this_test_again};
use crate::time_limit::limited;

/// Set only in a rank's process.
const IS_RANK: &str = "API_TEST_RANK";

/// Runs `body` on every rank. The `victims` must [`die`], and the others succeed. A test can call
/// this only once.
pub fn processes(
    size: u32,
    victims: &'static [u32],
    changes: Changes<'_>,
    body: impl FnOnce(Job) + Send + 'static,
) {
    if env::var_os(IS_RANK).is_some() {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        let builder = builder(changes);
        return limited(|| body(builder.join().unwrap()));
    }
    limited(move || {
        let server = Server::new(size);
        let (ranks, sockets): (Vec<_>, Vec<_>) = (0..size).map(|rank| start(rank, size)).unzip();
        thread::scope(|threads| {
            for socket in sockets {
                threads.spawn(|| server.serve(socket));
            }
            for (rank, mut child) in (0..).zip(ranks) {
                let status = child.0.wait().unwrap();
                let was_killed = status.signal() == Some(libc::SIGKILL);
                let as_planned =
                    if victims.contains(&rank) { was_killed } else { status.success() };
                assert!(as_planned, "rank {rank} ended with {status}");
            }
        });
    });
}

pub fn die() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!("the process was killed");
}

fn start(rank: u32, size: u32) -> (Child, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let child = this_test_again()
        .envs(
            [(IS_RANK, 1), ("PMI_FD", 0), ("PMI_RANK", rank), ("PMI_SIZE", size)]
                .map(|(name, value)| (name, value.to_string())),
        )
        .stdin(OwnedFd::from(theirs))
        .spawn();
    (Child(child.unwrap()), ours)
}

struct Server {
    values: Mutex<HashMap<String, String>>,
    fence: Barrier,
}

impl Server {
    fn new(size: u32) -> Self {
        let one_node = ("PMI_process_mapping".into(), format!("(vector,(0,1,{size}))"));
        Self { values: Mutex::new([one_node].into()), fence: Barrier::new(size as usize) }
    }

    fn serve(&self, socket: UnixStream) {
        for request in BufReader::new(&socket).lines().map_while(Result::ok) {
            _ = (&socket).write_all(format!("cmd={}\n", self.answer(&request)).as_bytes());
        }
    }

    fn answer(&self, request: &str) -> String {
        let items: HashMap<_, _> =
            request.split(' ').filter_map(|item| item.split_once('=')).collect();
        match items["cmd"] {
            "init" => "response_to_init".into(),
            "get_my_kvsname" => "my_kvsname kvsname=test".into(),
            "put" => {
                self.values.lock().unwrap().insert(items["key"].into(), items["value"].into());
                "put_result".into()
            }
            "get" => format!("get_result value={}", self.values.lock().unwrap()[items["key"]]),
            "barrier_in" => {
                self.fence.wait();
                "barrier_out".into()
            }
            "finalize" => "finalize_ack".into(),
            _ => panic!("unexpected request {request:?}"),
        }
    }
}
