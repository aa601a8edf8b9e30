//! Gives the verdict unasked, once for the whole job.
//!
//! News of a stall travels up a tree to rank 0, which looks into it. If that is silent, the lowest rank
//! that answers takes its place.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::socket::{Call, Request};
use crate::{Kind, Monitor, State};

const CHILDREN: u32 = 16;

/// How long a rank may take to say that it has heard.
const PATIENCE: Duration = Duration::from_secs(1);

/// Nobody is waiting for it, so slow ranks get longer than under `bytelane status`.
const TIME_FOR_STATUS: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct Notices {
    /// For passing news on, and for looking into it: whether that is under way, and when it last ended.
    work: [(bool, Option<Instant>); 2],
    told: BTreeSet<(Kind, Vec<u32>)>,
}

impl Monitor {
    /// Looks for waits that stand still. It returns when to call it again, if before the next `start_timing`.
    pub fn keep_time(self: &Arc<Self>) -> Option<Instant> {
        let (limit, longest) = (self.options.stall_notice?, self.waits.longest_standstill()?);
        let left = limit.checked_sub(longest).unwrap_or_else(|| {
            self.note_stall();
            limit
        });
        Instant::now().checked_add(left)
    }

    /// For an operation that has stood still for as long.
    pub fn note_stall(self: &Arc<Self>) {
        self.hear_of_stall(false);
    }

    pub(crate) fn hear_of_stall(self: &Arc<Self>, is_last: bool) {
        let is_last = is_last || self.identity.rank == 0;
        let Some(limit) = self.options.stall_notice else { return };
        let (is_under_way, ended) = &mut self.notices.lock().work[usize::from(is_last)];
        if !*is_under_way && ended.is_none_or(|ended| ended.elapsed() >= limit / 2) {
            *is_under_way = true;
            self.in_background(move |monitor| {
                if is_last {
                    monitor.look_into_stall()
                } else {
                    monitor.pass_on_stall()
                }
                monitor.notices.lock().work[usize::from(is_last)] = (false, Some(Instant::now()));
            });
        }
    }

    fn pass_on_stall(self: &Arc<Self>) {
        let own = self.identity.rank;
        let ancestors =
            iter::successors(Some(own / CHILDREN), |&rank| (rank > 0).then_some(rank / CHILDREN));
        // A whole host may be silent.
        let stand_ins =
            iter::successors(Some(1u32), |rank| rank.checked_mul(2)).take_while(|&rank| rank < own);
        let mut calls =
            ancestors.map(|rank| (rank, false)).chain(stand_ins.map(|rank| (rank, true)));
        if !calls.any(|(rank, is_last)| self.tell(rank, &Request::Stalled { is_last })) {
            self.hear_of_stall(true);
        }
    }

    fn tell(&self, rank: u32, request: &Request) -> bool {
        match Call::start(self.identity.job, rank, request) {
            Err(State::Gone) => {
                self.ask_remote(rank, request).recv_timeout(PATIENCE).is_ok_and(|it| it.is_ok())
            }
            call => call.and_then(|call| call.finish::<bool>(Instant::now() + PATIENCE)).is_ok(),
        }
    }

    fn look_into_stall(self: &Arc<Self>) {
        let status = self.status(TIME_FOR_STATUS);
        let (verdict, is_open) = (status.verdict, self.with_engine(|_| ()).is_some());
        // Several may stand in for rank 0 if the first ones that they tried are silent too.
        let first = status.ranks.iter().find(|it| it.has_answered()).map(|it| it.identity.rank);
        if let Some(first) = first.filter(|&first| first < self.identity.rank) {
            self.tell(first, &Request::Stalled { is_last: true });
        } else if status.is_alarming
            && is_open
            && self.notices.lock().told.insert((verdict.kind, verdict.ranks))
        {
            print_line(&format!("bytelane: {}. `bytelane status` shows every rank.", verdict.text));
        }
    }
}

/// In one write, so that ranks' lines do not mix.
pub(crate) fn print_line(line: &str) {
    _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
