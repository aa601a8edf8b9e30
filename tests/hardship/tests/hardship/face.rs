//! The two ways into bytelane, and the ways through it.

use bytelane_tests::{Btl, Job, Outcome, c_program};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Face {
    Native,
    OpenMpi,
}

impl Face {
    /// Two ranks of a C program or of its twin, which print the report.
    pub fn job(self, program: &str) -> Job {
        let job = match self {
            // Its ranks never load the BTL.
            Self::Native => Job::on(Btl::Tcp, env!("CARGO_BIN_EXE_native-twin")).arg(program),
            Self::OpenMpi => Job::on(Btl::Bytelane, c_program(program)),
        };
        // mpirun would give the ranks of a failed job seconds to end in.
        let job = job.mca("odls_base_sigkill_timeout", "0");
        job.yielding().env("BYTELANE_REPORT", "1")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    SingleCopy,
    TwoCopies,
    /// Over loopback.
    Fabric,
}

impl Path {
    pub const ALL: [Self; 3] = [Self::SingleCopy, Self::TwoCopies, Self::Fabric];
    pub const EACH_TRANSPORT: [Self; 2] = [Self::SingleCopy, Self::Fabric];

    pub fn imposed_on(self, job: Job) -> Job {
        match self {
            Self::SingleCopy => job,
            Self::TwoCopies => job.env("BYTELANE_SINGLE_COPY", "off"),
            Self::Fabric => {
                job.env("BYTELANE_SHARED_MEMORY", "off").env("BYTELANE_INTERFACES", "lo")
            }
        }
    }

    /// Runs a job that must succeed on this path.
    #[track_caller]
    pub fn run(self, job: Job) -> Outcome {
        let outcome = self.imposed_on(job).run();
        self.assert_taken(&outcome);
        outcome
    }

    /// Panics unless the job succeeded, and reported no other path.
    #[track_caller]
    pub fn assert_taken(self, outcome: &Outcome) {
        let (transport, details) = match self {
            Self::SingleCopy => ("shm", "single copy"),
            Self::TwoCopies => ("shm", "two copies"),
            Self::Fabric => ("fabric", ""),
        };
        let mut routes = outcome.assert_success().routes();
        routes.retain(|route| route.rank != route.peer);
        let is_taken = routes
            .iter()
            .all(|route| route.transport == transport && route.details.contains(details));
        assert!(is_taken && !routes.is_empty(), "{self:?} was not taken by {outcome}");
    }
}

/// What bytelane said besides its report.
pub fn notices(outcome: &Outcome) -> Vec<&str> {
    let is_report = |line: &str| {
        [" -> rank ", "counters of rank", "the PML of rank", "component of rank"]
            .iter()
            .any(|it| line.contains(it))
    };
    outcome.stderr.lines().filter(|line| line.contains("bytelane:") && !is_report(line)).collect()
}
