//! Jobs that outlive some of their ranks. Real launchers end a job when one rank dies, so here the
//! test serves PMI-1 itself, on each rank's standard input.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::sync::{Barrier, Mutex};
use std::thread;

use rustix::process::{Signal, getpid, kill_process, set_parent_process_death_signal};

use crate::rerun::{Child, role, this_test_again};
use crate::time_limit::limited;

/// Runs the calling test again in `size` processes, where this call runs `rank`. The `victims` must
/// [`die`], and the others succeed. A test can call this only once.
pub fn with_victims(size: u32, victims: &'static [u32], rank: impl FnOnce() + Send + 'static) {
    if role().is_some() {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        return limited(rank);
    }
    limited(move || {
        let server = Server::new(size);
        let (ranks, sockets): (Vec<_>, Vec<_>) = (0..size).map(|rank| start(rank, size)).unzip();
        thread::scope(|threads| {
            for socket in sockets {
                threads.spawn(|| server.serve(socket));
            }
            for (rank, mut child) in (0..).zip(ranks) {
                let status = child.wait();
                let was_killed = status.signal() == Some(libc::SIGKILL);
                let as_planned =
                    if victims.contains(&rank) { was_killed } else { status.success() };
                assert!(as_planned, "rank {rank} ended with {status}");
            }
        });
    });
}

/// Ends this process as a crash would.
pub fn die() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!("the process was killed");
}

fn start(rank: u32, size: u32) -> (Child, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let variables = [("PMI_FD", 0), ("PMI_RANK", rank), ("PMI_SIZE", size)];
    let mut command = this_test_again();
    command.envs(variables.map(|(name, value)| (name, value.to_string())));
    (Child::spawn(command.stdin(OwnedFd::from(theirs)), "rank"), ours)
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
