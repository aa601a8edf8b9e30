//! Where one rank's time and bytes have gone.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::{fs, ops};

use serde::{Deserialize, Serialize};

use crate::{Communicator, Identity, Need, cbor};

/// Beyond so many calls and communicators, waits are counted by their calls alone.
const MOST_PLACES: usize = 64;

/// No job has more, and a damaged file must not ask for all memory.
const MOST_RANKS: u32 = 1 << 24;

/// One rank's part of a job's profile. Its size grows with the rank's peers, and not with time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    /// [`Profile::FORMAT`], when it was written.
    pub format: u32,
    /// Which rank it is.
    pub identity: Identity,
    /// The rank came to its regular end.
    pub is_complete: bool,
    /// Its waits could not be seen.
    pub is_opaque: bool,
    /// Since it joined.
    pub seconds: f64,
    /// By rank, the seconds that it waited for that one in particular.
    pub waited_for: BTreeMap<u32, f64>,
    /// Each call in which it waited, the communicator's label, and the seconds.
    pub waited_in: Vec<(String, Option<String>, f64)>,
    /// What it has sent and called.
    pub usage: Usage,
    /// One for each of its devices' peers.
    pub flows: Vec<Flow>,
}

/// What has passed between a device and one peer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Flow {
    /// The peer's.
    pub rank: u32,
    /// The bytes of messages and puts to it.
    pub sent: u64,
    /// The bytes of gets from it, as for long messages.
    pub fetched: u64,
    /// Transfers that were emulated with messages, or staged.
    pub fallbacks: u64,
    /// As the report gives it.
    pub path: String,
}

/// How many there were of something, and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// How many.
    pub count: u64,
    /// Their lengths together.
    pub bytes: u64,
}

impl ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        (self.count, self.bytes) =
            (self.count.saturating_add(other.count), self.bytes.saturating_add(other.bytes));
    }
}

/// The messages and collectives of some devices.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// At index `n`, the matched messages of up to `2^n` bytes that no earlier entry has.
    pub sizes: Vec<Tally>,
    /// By name, with the bytes that this rank gave.
    pub collectives: BTreeMap<String, Tally>,
}

impl Usage {
    /// Counts a send.
    pub fn add_message(&mut self, len: usize) {
        self.add_size(
            len.next_power_of_two().ilog2() as usize,
            Tally { count: 1, bytes: len as u64 },
        );
    }

    fn add_size(&mut self, index: usize, tally: Tally) {
        self.sizes.resize(self.sizes.len().max(index + 1), Tally::default());
        self.sizes[index] += tally;
    }

    /// Counts calls of a collective.
    pub fn add_collective(&mut self, name: &str, tally: Tally) {
        match self.collectives.get_mut(name) {
            Some(sum) => *sum += tally,
            None => _ = self.collectives.insert(name.into(), tally),
        }
    }

    /// Counts all that `other` has.
    pub fn add(&mut self, other: &Self) {
        other.sizes.iter().enumerate().for_each(|(index, &tally)| self.add_size(index, tally));
        other.collectives.iter().for_each(|(name, &tally)| self.add_collective(name, tally));
    }
}

/// How long a rank has waited, for whom and in what.
#[derive(Clone, Default)]
pub(crate) struct Times {
    by_rank: BTreeMap<u32, f64>,
    by_place: Vec<(String, Option<Communicator>, f64)>,
}

impl Times {
    pub(crate) fn add(&mut self, need: &Need, seconds: f64) {
        need.rank().into_iter().for_each(|rank| *self.by_rank.entry(rank).or_default() += seconds);
        let (call, places) = (need.deed.name(), &mut self.by_place);
        let find = |group: Option<&Communicator>| {
            let key = |it: &Communicator| it.name.is_none().then_some(it.context);
            let is_same = |other: Option<&Communicator>| {
                other.map(|it| (&it.name, key(it))) == group.map(|it| (&it.name, key(it)))
            };
            places.iter().position(|place| place.0 == call && is_same(place.1.as_ref()))
        };
        let group = need.communicator.as_ref();
        let group = group.filter(|_| places.len() < MOST_PLACES || find(group).is_some());
        match find(group) {
            Some(index) => places[index].2 += seconds,
            None => places.push((call.into(), group.cloned(), seconds)),
        }
    }
}

impl Profile {
    /// The version of the files.
    pub const FORMAT: u32 = 1;

    pub(crate) fn with_times(self, Times { by_rank, by_place }: Times) -> Self {
        let label = |(call, group, seconds): (_, Option<Communicator>, _)| {
            (call, group.and_then(|it| it.label()), seconds)
        };
        Self { waited_for: by_rank, waited_in: by_place.into_iter().map(label).collect(), ..self }
    }

    /// The seconds that it waited in all.
    pub fn waiting(&self) -> f64 {
        self.waited_in.iter().map(|place| place.2).fold(0.0, |sum, seconds| sum + seconds)
    }

    /// Whether [`write`](Self::write) gives such names.
    pub fn is_its_file(path: &Path) -> bool {
        let parts =
            path.file_name().and_then(|name| name.to_str()?.strip_suffix(".cbor")?.split_once('-'));
        parts.is_some_and(|(job, rank)| {
            u64::from_str_radix(job, 16).is_ok() && rank.parse::<u32>().is_ok()
        })
    }

    /// What [`write`](Self::write) wrote. Every rank that it names is one of its job's.
    pub fn read(path: &Path) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let (bytes, damaged) = (fs::read(path)?, || io::Error::other("it is damaged; remove it"));
        let Version { format } = cbor::decode(&bytes).ok_or_else(damaged)?;
        if format != Self::FORMAT {
            return Err(io::Error::other(format!(
                "its format is {format}; use the bytelane that wrote it"
            )));
        }
        cbor::decode(&bytes).filter(Self::is_possible).ok_or_else(damaged)
    }

    fn is_possible(&self) -> bool {
        let (Identity { rank, size, .. }, peers) =
            (&self.identity, self.flows.iter().map(|flow| &flow.rank));
        let mut named = self.waited_for.keys().chain(peers).chain([rank]);
        *size <= MOST_RANKS
            && named.all(|rank| rank < size)
            && self.usage.sizes.len() <= u64::BITS as usize
    }

    /// Replaces the rank's file in `folder`, in one step.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let file = folder.join(format!("{:x}-{}.cbor", self.identity.job, self.identity.rank));
        fs::create_dir_all(folder)?;
        fs::write(file.with_extension("new"), cbor::encode(self))?;
        fs::rename(file.with_extension("new"), file)
    }
}
