//! Chooses a link's paths by trying them: before its handshake, when one falls silent, and now and
//! then for one that has failed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use bytelane_fabric::{Connections, Grade};

use super::findings::PathKey;
use super::heartbeat::Heartbeat;
use super::link::{Link, Phase};
use super::network::Process;
use super::path::Path;
use super::rails::Rails;
use super::trial::{Failure, Stage, Trial};
use super::wire::{Challenge, Control};
use crate::base::error::ENDED;

/// The best paths have this long to themselves, so that the others usually cost nothing.
const HEAD_START: Duration = Duration::from_millis(20);

/// A host that has not taken a connection by now is passed over, if another path works. Should it
/// answer later, traffic moves there then.
const CALL_LIMIT: Duration = Duration::from_millis(150);

/// If whatever listens on the best paths has not answered by now, the others are challenged too.
const CHALLENGE_ALL_AFTER: Duration = Duration::from_millis(500);

/// The peer has this long to answer on a better path, once it has on another.
const GRACE: Duration = Duration::from_millis(1200);

/// A step costs a system call for each path.
const BETWEEN_STEPS: Duration = Duration::from_micros(200);

/// After this long, only heartbeats and answers move a race on.
const BUSY_FOR: Duration = Duration::from_secs(2);

/// A challenge can be lost with its connection.
const HEARTBEATS_PER_CHALLENGE: u32 = 4;

pub(super) struct Race {
    start: Instant,
    next_step: Instant,
    first_proof: Option<Instant>,
    /// It waits for the findings of another link.
    is_queued: bool,
    /// A path that was in use is in doubt, so frames may have been lost.
    is_rescue: bool,
    heartbeats: u32,
    /// Those for which the peer's host has not answered.
    silence: u32,
}

impl Race {
    fn new() -> Self {
        let (start, (first_proof, is_queued, is_rescue, heartbeats, silence)) =
            (Instant::now(), Default::default());
        Self { start, next_step: start, first_proof, is_queued, is_rescue, heartbeats, silence }
    }

    pub(super) fn before_handshake() -> Self {
        Self { is_queued: true, ..Self::new() }
    }
}

impl Link {
    /// Whether its traffic can move to another path. Only over TCP can a path's operations be ended.
    pub(super) fn can_move(&self) -> bool {
        self.unacknowledged.is_some() && matches!(self.phase, Phase::Connecting | Phase::Open)
    }

    /// Tries all its paths afresh, after `silence` heartbeats without an answer. False if it cannot move.
    pub(super) fn rescue(&mut self, silence: u32) -> bool {
        if self.can_move() && !self.is_searching() {
            self.paths.iter_mut().for_each(|path| path.trial = Trial::default());
            self.race = Some(Race { is_rescue: true, silence, ..Race::new() });
        }
        self.can_move()
    }

    /// Whether a race has yet to find any path that works, and so decides the peer's fate.
    pub(super) fn is_searching(&self) -> bool {
        self.race.is_some() && self.best(Stage::Proven).is_empty()
    }

    /// The paths that would be used if all worked that have come as far as `stage`.
    fn best(&self, stage: Stage) -> Vec<usize> {
        let paths = self.paths.iter().enumerate().filter(|(_, path)| path.trial.stage >= stage);
        Grade::stripes(paths.map(|(index, path)| (index, path.grade)))
    }

    fn are_proven(&self, paths: &[usize]) -> bool {
        !paths.is_empty() && paths.iter().all(|&at| self.paths[at].trial.stage == Stage::Proven)
    }

    fn key(&self, rails: &Rails, path: &Path) -> Option<PathKey> {
        rails[path.rail].ip_of(path.address).map(|far| (self.stack, path.rail, far))
    }

    /// Moves the race on, if there is one. False if it must be tried again soon.
    pub(super) fn step_race(&mut self, process: &Process, rails: &mut Rails) -> bool {
        let Some(race) = &mut self.race else { return true };
        let now = Instant::now();
        if now < race.next_step {
            return false;
        }
        race.next_step = now + BETWEEN_STEPS;
        if race.is_queued && !self.leave_queue(process, rails) {
            return false;
        }
        let Some(Race { start, first_proof, .. }) = self.race else { return true };
        let age = now - start;
        self.try_paths(rails, age);
        if self.are_proven(&self.best(Stage::Untried))
            || (age >= CALL_LIMIT && self.are_proven(&self.best(Stage::Reached)))
            || first_proof.is_some_and(|time| now - time >= GRACE && !self.is_searching())
        {
            self.end_race(process, rails);
        } else if self.is_refused() && self.paths.iter().all(|it| it.trial.failure.is_some()) {
            self.on_refusal(rails);
        } else if !self.is_searching() {
            self.race.iter_mut().for_each(|race| _ = race.first_proof.get_or_insert(now));
            return false;
        }
        self.race.is_none() || age >= BUSY_FOR
    }

    /// Takes over what other links have found. False while one of them is finding out the rest.
    fn leave_queue(&mut self, process: &Process, rails: &Rails) -> bool {
        let mut findings = process.findings.lock();
        for index in 0..self.paths.len() {
            let works = self.key(rails, &self.paths[index]).and_then(|key| findings.works(key));
            self.paths[index].trial = match works {
                Some(true) => Trial::at(Stage::Proven),
                Some(false) => Trial::failed(Failure::Silent),
                None => Trial::default(),
            };
        }
        if self.is_searching() {
            self.paths.iter_mut().for_each(|path| path.trial = Trial::default());
        }
        let may_leave =
            self.are_proven(&self.best(Stage::Untried)) || findings.claim_race(self.stack);
        self.race = Some(if may_leave { Race::new() } else { self.race.take().expect("it is on") });
        may_leave
    }

    fn try_paths(&mut self, rails: &mut Rails, age: Duration) {
        let (hopes, is_late) = (self.best(Stage::Untried), age >= HEAD_START);
        let is_tcp = rails.connections == Connections::Tcp;
        let calls_all = is_late && !self.are_proven(&hopes);
        for (index, path) in self.paths.iter_mut().enumerate() {
            let is_due = match path.trial.stage {
                Stage::Untried => calls_all || hopes.contains(&index),
                stage => stage != Stage::Failed && stage != Stage::Proven,
            };
            match rails.sockets(path).filter(|_| is_due) {
                Some(sockets) => path.trial.call(sockets, is_tcp),
                None if is_due => path.trial.stage = path.trial.stage.max(Stage::Reached),
                None => {}
            }
        }
        let (wanted, nonce) =
            (if is_late { self.best(Stage::Reached) } else { hopes }, self.nonce());
        for (index, path) in self.paths.iter_mut().enumerate() {
            if path.trial.stage == Stage::Reached
                && (wanted.contains(&index) || age >= CHALLENGE_ALL_AFTER)
            {
                let (link, rail) = ((self.id as u32).into(), &mut rails[path.rail]);
                let rails = [path.rail as u8, path.far_rail as u8];
                let challenge = Challenge { link, rails, nonce: nonce.into(), proof: 0.into() };
                rail.is_used = true;
                if rail.send_out_of_band(
                    path.address,
                    &challenge.to_bytes(&rail.name.clone()),
                    None,
                ) {
                    path.trial.stage = Stage::Challenged;
                }
            }
        }
    }

    /// Strangers may see it, and must not learn the secret.
    fn nonce(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.secret, self.cookie.as_bytes()).hash(&mut hasher);
        hasher.finish()
    }

    pub(super) fn on_answer(&mut self, answer: &Challenge) {
        let is_its = |path: &&mut Path| [path.rail as u8, path.far_rail as u8] == answer.rails;
        let is_current = answer.nonce == self.nonce() && self.race.is_some();
        if let Some(path) = self.paths.iter_mut().find(is_its).filter(|_| is_current) {
            path.trial = match answer.proof == answer.proof_by(self.cookie) {
                true => Trial::at(Stage::Proven),
                false => Trial::failed(Failure::Stranger),
            };
        }
    }

    fn end_race(&mut self, process: &Process, rails: &mut Rails) {
        let is_rescue = self.race.take().is_some_and(|race| race.is_rescue);
        while let hopes = self.best(Stage::Untried)
            && let Some(&index) = hopes.iter().find(|&&at| !self.are_proven(&[at]))
        {
            self.paths[index].trial = Trial::failed(Failure::Silent);
        }
        let mut findings = process.findings.lock();
        findings.end_race(self.stack);
        for path in &self.paths {
            if let (Some(key), Stage::Failed | Stage::Proven) =
                (self.key(rails, path), path.trial.stage)
            {
                findings.note(key, path.trial.stage == Stage::Proven);
            }
        }
        drop(findings);
        self.failures = self.describe_trials(rails, |path| path.trial.stage == Stage::Failed);
        let has_lost_path = self.use_best_paths(rails);
        if has_lost_path && self.is_open() {
            self.send_control(Control::PathDown);
        }
        if is_rescue || has_lost_path {
            self.unacknowledged.iter_mut().for_each(|frames| frames.send_again());
        }
        // The handshake may have been lost too.
        if !self.is_open() || (is_rescue && self.reorder.awaited() == 0) {
            self.queue_handshake(process, rails, self.is_open());
        }
    }

    /// True if a path that was in use has failed.
    fn use_best_paths(&mut self, rails: &mut Rails) -> bool {
        let (best, mut has_lost_path) = (self.best(Stage::Proven), false);
        for (index, path) in self.paths.iter_mut().enumerate() {
            let is_lost = path.is_used && path.trial.stage != Stage::Proven;
            has_lost_path |= is_lost;
            path.is_used = best.contains(&index);
            path.is_abandoned = (path.is_abandoned || is_lost) && !path.is_used;
            path.liveness.start_afresh();
            if !matches!(path.trial.stage, Stage::Failed | Stage::Proven) {
                path.trial = Trial::default();
            }
        }
        self.main = best[0];
        self.note_rails_in_use(rails);
        self.paths[self.main].liveness.expect_connection();
        has_lost_path
    }

    /// Counts a heartbeat for a race that has found no path yet.
    pub(super) fn check_race(&mut self, rails: &Rails, beat: &Heartbeat) {
        let mut has_answered = false;
        for Path { trial, liveness, .. } in &mut self.paths {
            has_answered |= trial.is_connected | std::mem::take(&mut liveness.has_moved);
        }
        let Some(race) = &mut self.race else { return };
        (race.heartbeats, race.silence) =
            (race.heartbeats + 1, if has_answered { 0 } else { race.silence + 1 });
        let (silence, asks_again) =
            (race.silence, race.heartbeats.is_multiple_of(HEARTBEATS_PER_CHALLENGE));
        for Path { trial, .. } in &mut self.paths {
            match trial.stage {
                Stage::Failed if trial.failure != Some(Failure::Stranger) => {
                    trial.stage = Stage::Calling
                }
                Stage::Challenged if asks_again => trial.stage = Stage::Reached,
                _ => {}
            }
        }
        if beat.has_expired(silence) && self.is_refused() {
            self.on_refusal(rails);
        } else if beat.has_expired(silence) {
            beat.reset_connections(
                self.paths.iter().filter(|_| self.is_programs()),
                rails,
                beat.timeout / 2,
            );
            self.fail(&format!(
                "no route has worked for {:?} ({}); check that the hosts can reach each other, \
                 with `bytelane doctor --hosts`",
                beat.timeout,
                self.describe_trials(rails, |_| true)
            ));
        }
    }

    fn is_refused(&self) -> bool {
        let is_refused = |path: &Path| path.trial.failure == Some(Failure::Refused);
        self.is_searching() && self.paths.iter().any(is_refused)
    }

    fn on_refusal(&mut self, rails: &Rails) {
        if self.far.is_none() {
            let trials = self.describe_trials(rails, |_| true);
            self.fail(&format!("{ENDED}, or a firewall keeps it from this host ({trials})"));
        }
        self.on_death();
    }

    /// Tries again the paths that have failed if it is their time, or another link has found them to work.
    pub(super) fn retry_paths(&mut self, process: &Process, rails: &Rails) {
        if !self.is_open() || self.race.is_some() {
            return;
        }
        for index in 0..self.paths.len() {
            let path = &self.paths[index];
            if path.trial.stage == Stage::Failed
                && let Some(key) = self.key(rails, path)
                && process.findings.lock().claim_retry(key)
            {
                self.paths[index].trial.stage = Stage::Calling;
                self.race = Some(Race::new());
            }
        }
    }

    /// What has become of the paths that `is_wanted` picks.
    fn describe_trials(&self, rails: &Rails, is_wanted: impl Fn(&Path) -> bool) -> String {
        let describe = |path: &Path| format!("{}: {}", rails.describe(path), path.trial);
        Vec::from_iter(self.paths.iter().filter(|path| is_wanted(path)).map(describe)).join("; ")
    }
}
