//! What one rank is doing at one moment. It holds no byte of any message.

use serde::{Deserialize, Serialize};

use crate::{Need, Terms};

/// Which rank a process is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// The same on all the job's ranks.
    pub job: u64,
    /// Its rank.
    pub rank: u32,
    /// How many the job has.
    pub size: u32,
    /// Empty if that is unknown, as are the rest.
    pub host: String,
    /// In its own namespace.
    pub pid: u32,
    /// The name of its program's file.
    pub program: String,
}

/// What a rank is doing, in a word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Nothing answers for it, and nothing listens.
    Gone,
    /// It does not answer. It is stopped, or cut off.
    Stopped,
    /// No thread is in a wait that bytelane sees.
    #[default]
    Computing,
    /// Some thread is.
    Waiting,
}

/// One rank, at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// Which rank it is.
    pub identity: Identity,
    /// What it is doing.
    pub state: State,
    /// Since its last long wait ended.
    pub seconds_since_wait: f64,
    /// One for each thread that waits.
    pub waits: Vec<Wait>,
    /// What its engine holds.
    pub queues: Queues,
}

/// One thread's blocking call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wait {
    /// No other wait of the rank has had it.
    pub id: u64,
    /// How it can end.
    pub terms: Terms,
    /// The first few, if it needs them all.
    pub needs: Vec<Need>,
    /// It is on the thread that joined the job.
    pub is_main: bool,
    /// How long it has lasted.
    pub seconds: f64,
    /// How often its thread has found that it still needs them.
    pub looks: u64,
}

/// What a rank's devices hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Queues {
    /// The oldest few kinds of messages that no receive has matched.
    pub unmatched: Vec<Unmatched>,
    /// It grows with each message and each grant of credit that is sent or received.
    pub steps: u64,
    /// The messages, and the credit, sent to the ranks that were asked about, less that received from them.
    pub balances: [i64; 2],
    /// Bytes are being copied, or a result is waiting for its thread.
    pub is_busy: bool,
    /// A send waits for room in its transport.
    pub has_backlog: bool,
    /// It has several devices, and so may have several threads.
    pub has_threads: bool,
    /// Its waits cannot be seen, as under ob1.
    pub is_opaque: bool,
}

/// Messages with one envelope that wait for their receives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unmatched {
    /// None for a process of another job.
    pub source: Option<u32>,
    /// Their communicator's number, unless they were sent by a device's own call.
    pub context: Option<u32>,
    /// Their tag.
    pub tag: i32,
    /// How many they are.
    pub count: u64,
    /// Their lengths together.
    pub bytes: u64,
}

impl Queues {
    const MOST_KINDS: usize = 16;

    /// Counts a message that has no receive.
    pub fn add_unmatched(
        &mut self,
        source: Option<u32>,
        context: Option<u32>,
        tag: i32,
        bytes: u64,
    ) {
        let has_room = self.unmatched.len() < Self::MOST_KINDS;
        match self
            .unmatched
            .iter_mut()
            .find(|it| (it.source, it.context, it.tag) == (source, context, tag))
        {
            Some(kind) => (kind.count, kind.bytes) = (kind.count + 1, kind.bytes + bytes),
            None if has_room => {
                self.unmatched.push(Unmatched { source, context, tag, count: 1, bytes })
            }
            None => {}
        }
    }
}

impl Snapshot {
    /// For a rank that has not answered.
    pub(crate) fn absent(rank: u32, state: State) -> Self {
        Self { identity: Identity { rank, ..Identity::default() }, state, ..Self::default() }
    }

    /// Otherwise only its rank and state are known, and perhaps its host.
    pub fn has_answered(&self) -> bool {
        self.state >= State::Computing
    }

    /// How long it has been in its state, if it has answered.
    pub fn seconds(&self) -> Option<f64> {
        self.has_answered()
            .then(|| self.chief_wait().map_or(self.seconds_since_wait, |wait| wait.seconds))
    }

    /// That of the thread which joined the job, or else the longest.
    pub fn chief_wait(&self) -> Option<&Wait> {
        self.waits
            .iter()
            .max_by(|a, b| a.is_main.cmp(&b.is_main).then(a.seconds.total_cmp(&b.seconds)))
    }
}
