//! Whom the Rust API is measured against.

use bytelane_tests::{Btl, TwoHosts, installed_command};

use crate::bare::{self, Bare};
use crate::contender::{Conditions, Contender, OpenMpi};
use crate::fi_pingpong::FiPingpong;
use crate::figure::Figure;
use crate::figure::Metric::{Bandwidth, Latency, Rate};
use crate::native::{Native, Traffic};
use crate::rounds::Rounds;
use crate::size::MIB;
use crate::target::{self, Target};
use crate::ucx::UcxPerftest;
use crate::{comparison, table};

const SHORT_MESSAGES: &[Figure] = &[Figure::new(Latency, 8), Figure::new(Rate, 8)];
const LONG_TRANSFERS: &[Figure] = &[Figure::new(Bandwidth, MIB)];

struct Contest<'a> {
    title: &'a str,
    subject: &'a dyn Contender,
    baseline: &'a dyn Contender,
    figures: &'a [Figure],
    targets: &'a [(Figure, Target)],
}

impl Contest<'_> {
    fn hold(&self, pairs: u32) -> Result<(), String> {
        let comparisons = comparison::compare(self.subject, self.baseline, self.figures, pairs)?;
        println!("\n{}", self.title);
        table::print(self.subject.name(), self.baseline.name(), &comparisons, self.targets);
        Ok(())
    }
}

pub fn on_one_host(pairs: u32) -> Result<(), String> {
    let program = installed_command()?;
    let [processes, threads, puts] =
        [Traffic::BetweenProcesses, Traffic::BetweenThreads, Traffic::Puts]
            .map(|traffic| Native { program: &program, traffic });
    let (vader, bare) = (OpenMpi::new(Btl::Vader, Conditions::default()), Bare::new());
    let contests = [
        Contest {
            title: "bytelane against UCX's lowest layer",
            subject: &processes,
            baseline: &UcxPerftest,
            figures: SHORT_MESSAGES,
            targets: target::AGAINST_UCX,
        },
        Contest {
            title: "bytelane against a bare ring",
            subject: &processes,
            baseline: &bare,
            figures: SHORT_MESSAGES,
            targets: target::AGAINST_BARE,
        },
        Contest {
            title: "bytelane's puts against a bare memcpy",
            subject: &puts,
            baseline: &bare,
            figures: LONG_TRANSFERS,
            targets: target::AGAINST_BARE,
        },
        Contest {
            title: "bytelane's puts against MPI messages",
            subject: &puts,
            baseline: &vader,
            figures: LONG_TRANSFERS,
            targets: target::PUTS_AGAINST_VADER,
        },
        Contest {
            title: "bytelane against itself",
            subject: &threads,
            baseline: &processes,
            figures: SHORT_MESSAGES,
            targets: target::THREADS_AGAINST_PROCESSES,
        },
    ];
    contests.iter().try_for_each(|contest| contest.hold(pairs))?;
    bare::print_limits(&Rounds::run(1, pairs, |_| bare.measure_every_limit())?, 0);
    Ok(())
}

pub fn on_two_hosts(pairs: u32) -> Result<(), String> {
    let (program, hosts) = (installed_command()?, TwoHosts::new()?);
    let fi_pingpong = FiPingpong::on_provider_of(&program, hosts)?;
    let contest = Contest {
        title: &format!("bytelane against libfabric alone, both on {}", fi_pingpong.provider),
        subject: &Native { program: &program, traffic: Traffic::BetweenHosts(hosts) },
        baseline: &fi_pingpong,
        figures: &target::figures(target::AGAINST_FI_PINGPONG),
        targets: target::AGAINST_FI_PINGPONG,
    };
    contest.hold(pairs)
}
