//! Finds out whether one path works. Its far end must take a TCP connection, which even a busy or
//! stopped process does at once, and then answer a [`Challenge`] through the provider.

use std::fmt;
use std::net::SocketAddr;

use bytelane_fabric::tcp::{Answer, Probe};
use bytelane_modex::Cookie;
use siphasher::sip::SipHasher24;

use super::wire::Challenge;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Failed,
    #[default]
    Untried,
    Calling,
    /// Something listens there.
    Reached,
    Challenged,
    Proven,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Failure {
    Silent,
    Refused,
    Stranger,
    Other(String),
}

#[derive(Default)]
pub(super) struct Trial {
    pub(super) stage: Stage,
    /// The latest, even if it is being tried again.
    pub(super) failure: Option<Failure>,
    probe: Option<Probe>,
    /// The far host answers for a process at that port.
    pub(super) is_connected: bool,
}

impl Trial {
    pub(super) fn at(stage: Stage) -> Self {
        Self { stage, ..Self::default() }
    }

    pub(super) fn failed(failure: Failure) -> Self {
        Self { stage: Stage::Failed, failure: Some(failure), ..Self::default() }
    }

    /// Moves the TCP connection on. Unless it `decides`, it only shows whether the process exists,
    /// since a firewall may refuse TCP and pass RDMA.
    pub(super) fn call(&mut self, (near, far): (SocketAddr, SocketAddr), decides: bool) {
        let answer = self.probe.get_or_insert_default().poll(near, far);
        self.is_connected = matches!(answer, Answer::Connected);
        match answer {
            Answer::Refused if decides => *self = Self::failed(Failure::Refused),
            Answer::Failed(error) if decides => {
                *self = Self::failed(Failure::Other(error.to_string()))
            }
            Answer::Pending if decides => self.stage = self.stage.max(Stage::Calling),
            _ => (self.stage, self.failure) = (self.stage.max(Stage::Reached), None),
        }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match &self.failure {
            Some(Failure::Refused) => "refused",
            Some(Failure::Stranger) => "another process answered",
            Some(Failure::Other(error)) => error,
            None if self.is_connected => "connected, and then no answer",
            _ => "no answer",
        })
    }
}

impl Challenge {
    /// What only a holder of `cookie` can answer.
    pub(super) fn proof_by(&self, cookie: Cookie) -> u64 {
        SipHasher24::new_with_key(cookie.as_bytes()).hash(&self.nonce.to_bytes())
    }
}
