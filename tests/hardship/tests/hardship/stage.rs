//! A folder for one job, through which a test follows that job and finds its processes.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use bytelane_tests::{Job, Outcome};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::face::Face;

const PATIENCE: Duration = Duration::from_secs(60);

/// One of each protocol.
const MIXED_LENGTHS: [&str; 4] = ["8", "5000", "80000", "600000"];

pub struct Stage(TempDir);

impl Stage {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn job(&self, face: Face, program: &str) -> Job {
        face.job(program).working_dir(self.0.path()).env("TEST_STAGE", self.name())
    }

    /// Traffic of every kind, with payloads that no other stage's job has.
    pub fn steady(&self, face: Face) -> Job {
        let seed = rustix::fs::stat(self.0.path()).unwrap().st_ino % (1 << 24);
        self.job(face, "steady").arg(seed.to_string()).args(MIXED_LENGTHS)
    }

    /// Runs a job of `steady`, does `deed` in the midst of its traffic, and then stops it.
    pub fn amid(&self, steady: &Job, deed: impl FnOnce()) -> Outcome {
        during(steady, || {
            self.await_flag("under-way");
            deed();
            self.raise_flag("stop");
        })
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn raise_flag(&self, name: &str) {
        fs::create_dir(self.path(name)).unwrap();
    }

    #[track_caller]
    pub fn await_flag(&self, name: &str) {
        wait_until(name, || self.path(name).exists());
    }

    /// For a job of `waits`.
    pub fn await_waiters(&self, ranks: usize) {
        (0..ranks).for_each(|rank| self.await_flag(&format!("waiting-{rank}")));
    }

    fn name(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    /// The launcher and all that it started, whatever their namespaces.
    pub fn processes(&self) -> Vec<Process> {
        numbered_in(Path::new("/proc"))
            .filter(|process| process.has_variable("TEST_STAGE", self.name()))
            .collect()
    }

    /// The process that has started bytelane as that rank, while it lives.
    pub fn rank(&self, rank: usize) -> Option<Process> {
        self.processes().into_iter().find(|process| {
            process.has_variable("PMIX_RANK", &rank.to_string())
                && process.read("maps").contains("bytelane-queues")
        })
    }
}

/// A stage's traffic, for as short a time as it can run.
pub fn run_briefly(face: Face, change: impl FnOnce(Job) -> Job) -> Outcome {
    let stage = Stage::new();
    stage.raise_flag("stop");
    change(stage.steady(face)).run()
}

pub fn during(job: &Job, meanwhile: impl FnOnce()) -> Outcome {
    let [outcome] = Job::run_together([job], meanwhile);
    outcome
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "still waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The processes or threads in a folder of `/proc`.
fn numbered_in(folder: &Path) -> impl Iterator<Item = Process> + use<> {
    fs::read_dir(folder).unwrap().filter_map(|entry| {
        Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?).map(Process)
    })
}

#[derive(Clone, Copy, Debug)]
pub struct Process(pub Pid);

impl Process {
    fn entry(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0.as_raw_pid()).into()
    }

    /// One of its files in `/proc`. Nothing if it has gone.
    pub fn read(self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.entry(name)).unwrap_or_default()).into()
    }

    fn has_variable(self, name: &str, value: &str) -> bool {
        self.read("environ").split('\0').any(|entry| entry.split_once('=') == Some((name, value)))
    }

    pub fn thread(self, name: &str) -> Option<Self> {
        let mut threads = numbered_in(&self.entry("task"));
        threads.find(|thread| thread.read("comm").trim() == name)
    }

    /// For each open file, its link in `/proc` and what that leads to.
    pub fn files(self) -> Vec<(PathBuf, String)> {
        let links = fs::read_dir(self.entry("fd")).unwrap().map(|entry| entry.unwrap().path());
        let target = |link: &PathBuf| Some(fs::read_link(link).ok()?.to_str()?.to_owned());
        links.filter_map(|link| target(&link).map(|target| (link, target))).collect()
    }

    /// The abstract name at which its local peers call it.
    pub fn socket_name(self) -> Option<String> {
        let files = self.files();
        self.read("net/unix").lines().find_map(|line| {
            let (name, inode) = line.rsplit(' ').next().zip(line.rsplit(' ').nth(1))?;
            let is_own = files.iter().any(|(_, target)| *target == format!("socket:[{inode}]"));
            name.strip_prefix('@')
                .filter(|name| is_own && name.starts_with("bytelane-") && !name.contains("status"))
                .map(Into::into)
        })
    }

    /// It may have gone already.
    pub fn signal(self, signal: Signal) {
        _ = kill_process(self.0, signal);
    }
}
