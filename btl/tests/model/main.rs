//! Random mixes of operations, checked against a simple model.
//!
//! A seed fixes the [`plan`] and each thread's choices, but not the threads' timing, so a failure
//! may take several runs to come back.

mod actor;
mod erratic;
mod memory;
mod messages;
mod model;
mod plan;

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{panic, thread};

use bytelane::modex::InProcess;
use bytelane::{Endpoint, Job, JobBuilder};
use bytelane_tests::for_each_seed;
use fastrand::Rng;

use self::actor::Actor;
use self::erratic::Erratic;
use self::model::Model;
use self::plan::{LONGEST, Plan};

/// For which no thread may finish a step. A whole job can take longer on a loaded machine.
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[test]
fn on_a_transport_that_delays_reorders_and_refuses() {
    for_each_seed(30, |rng| {
        let driver = Arc::new(Erratic::new(rng));
        let plan = Plan::draw(rng, driver.longest_transfer());
        run(erratic::NAME, Job::builder().driver(driver), plan, rng);
    });
}

#[test]
fn on_shared_memory() {
    for_each_seed(20, |rng| run("shm", Job::builder(), Plan::draw(rng, LONGEST), rng));
}

#[test]
fn on_the_network() {
    for_each_seed(4, |rng| {
        let builder = Job::builder().set("shared_memory", "off").set("interfaces", "lo");
        run("fabric", builder, Plan::draw(rng, LONGEST), rng);
    });
}

/// Runs one job, whose ranks are threads.
fn run(transport: &'static str, builder: JobBuilder, plan: Plan, rng: &mut Rng) {
    println!("{plan:?}");
    let model = Arc::new(Model::new(&plan));
    let (verdict, verdicts) = mpsc::channel();
    for launcher in InProcess::job(plan.ranks) {
        let (builder, model) = (plan.configure(builder.clone()), model.clone());
        let (verdict, mut rng) = (verdict.clone(), rng.fork());
        thread::spawn(move || {
            let report = |work: &mut dyn FnMut()| {
                _ = verdict.send(panic::catch_unwind(panic::AssertUnwindSafe(work)).is_ok());
            };
            let mut job = Some(builder.join_through(launcher).unwrap());
            let own = job.as_ref().unwrap();
            model.add_region(own);
            thread::scope(|threads| {
                for device in 0..plan.devices {
                    let (endpoint, rng) = (Endpoint { rank: own.rank(), device }, rng.fork());
                    let (model, report) = (&*model, &report);
                    threads.spawn(move || {
                        report(&mut || Actor::new(own, endpoint, model, rng.clone()).act());
                    });
                }
            });
            report(&mut || finish(job.take().unwrap(), transport, &model));
        });
    }
    // The first failure leaves the other threads waiting, so they are never joined.
    for _ in 0..plan.actors() + plan.ranks as usize {
        let has_passed = loop {
            match verdicts.recv_timeout(TIME_LIMIT) {
                Ok(verdict) => break verdict,
                Err(_) => assert!(model.has_moved.swap(false, Ordering::Relaxed), "the job hangs"),
            }
        };
        assert!(has_passed, "a thread has failed");
    }
}

fn finish(job: Job, transport: &str, model: &Model) {
    for route in job.report().iter().filter(|route| route.transport != "self") {
        assert_eq!(route.transport, transport);
    }
    let rank = job.rank();
    job.leave().unwrap();
    model.check_counter(rank);
}
