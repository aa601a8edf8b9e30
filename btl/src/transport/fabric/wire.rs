//! What travels between endpoints: greetings, which open a link, and then frames.
//!
//! A frame is a [`Header`] and any number of records, each a [`RecordHead`] and its bytes. A record
//! is a message for the engine, or a [`Note`] for the transport.
//!
//! Two signals lie outside the frames' order: a [`KEEPALIVE`], and a rejection, which is just the
//! [`Handle`] of the link that the sender will not have.

use bytelane_fabric::MAX_NICS;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::base::address::PackedName;
use crate::transport::{Key, Label, Remote};

/// Open MPI's tcp BTL sends this much eagerly, and programs have come to rely on it.
pub(crate) const MAX_MESSAGE: usize = 64 << 10;

pub(super) const MAX_FRAME: usize = size_of::<Header>() + size_of::<RecordHead>() + MAX_MESSAGE;

/// The peer drops it. Only its completion matters.
pub(super) const KEEPALIVE: &[u8] = &[0];

/// What a greeting has in place of a [`Header`]'s link.
const NO_LINK: u32 = u32::MAX;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    pub(super) to: Handle,
    /// Providers complete receives in any order.
    pub(super) sequence: U32,
    /// The weight of all the messages that the sender has released on this link, wrapping round.
    pub(super) released: U32,
}

/// One end of a link. The other end learns it only by showing the cookie.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Handle {
    pub(super) link: U32,
    pub(super) secret: U64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct RecordHead {
    label: U32,
    len: U32,
}

impl RecordHead {
    pub(super) fn new(label: Label, len: usize) -> Self {
        Self { label: label.to_bits().into(), len: (len as u32).into() }
    }
}

/// Takes the next record off the front of `records`.
pub(super) fn next_record<'a>(records: &mut &'a [u8]) -> Option<(Label, &'a [u8])> {
    let (head, rest) = RecordHead::read_from_prefix(records).ok()?;
    let (bytes, rest) = rest.split_at_checked(head.len.get() as usize)?;
    *records = rest;
    Some((Label::from_bits(head.label.get()), bytes))
}

/// Asks a device for a link, or answers such a request. Its form must stay as it is, for versions
/// to tell each other apart.
pub(crate) struct Greeting {
    pub(super) head: GreetingHead,
    pub(super) version: String,
    pub(super) host: String,
    pub(super) ways: Vec<Way>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct GreetingHead {
    pub(super) addressees_cookie: [u8; 16],
    pub(super) senders_cookie: [u8; 16],
    pub(super) to: PackedName,
    pub(super) from: PackedName,
    pub(super) handle: Handle,
    pub(super) is_answer: u8,
}

/// One of the sender's endpoints, and the addressee's NIC that leads there.
pub(super) struct Way {
    pub(super) senders_nic: u8,
    pub(super) addressees_nic: u8,
    pub(super) endpoint: Vec<u8>,
}

impl Greeting {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [NO_LINK.as_bytes(), self.head.as_bytes()].concat();
        for text in [&self.version, &self.host] {
            bytes.push(text.len() as u8);
            bytes.extend(text.as_bytes());
        }
        for way in &self.ways {
            bytes.extend([way.senders_nic, way.addressees_nic, way.endpoint.len() as u8]);
            bytes.extend(&way.endpoint);
        }
        bytes
    }

    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.strip_prefix(NO_LINK.as_bytes())?;
        let (head, mut rest) = GreetingHead::read_from_prefix(bytes).ok()?;
        let mut text = || {
            let len = usize::from(*rest.split_off_first()?);
            Some(String::from_utf8_lossy(rest.split_off(..len)?).into_owned())
        };
        let (version, host, mut ways) = (text()?, text()?, Vec::new());
        while let Some(&[senders_nic, addressees_nic, len]) = rest.split_off(..3) {
            let endpoint = rest.split_off(..usize::from(len))?.to_vec();
            (usize::from(senders_nic) < MAX_NICS).then_some(())?;
            ways.push(Way { senders_nic, addressees_nic, endpoint });
        }
        (1..=MAX_NICS).contains(&ways.len()).then_some(Self { head, version, host, ways })
    }

    /// The index of the device that it is for.
    pub(crate) fn device(&self) -> u16 {
        crate::DeviceName::from(self.head.to).index
    }
}

/// What the provider must be told in order to reach a range of a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Lease {
    pub(super) start: u64,
    pub(super) len: u64,
    /// By the lender's NIC: the provider's key, and its address for the first byte.
    pub(super) keys: [[u64; 2]; MAX_NICS],
}

/// A record that one end of a link has for the other. Transfers go by the borrower's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Note {
    /// Asks for any frame in return.
    Ping,
    /// Nothing follows.
    Goodbye,
    /// Asks for a lease: of the whole region, or of just this range of the address space.
    Ask {
        transfer: u64,
        start: Remote,
        len: u64,
    },
    Grant {
        transfer: u64,
        lease: Lease,
    },
    /// There is no such memory.
    Deny {
        transfer: u64,
    },
    /// The memory cannot be registered, so it must be copied.
    Decline {
        transfer: u64,
    },
    /// Ends a lease of the address space.
    Done {
        transfer: u64,
    },
    /// The region is about to be released.
    Recall {
        key: Key,
    },
    /// No transfer uses the region's lease any more, and none will.
    Return {
        key: Key,
    },
    /// Asks for word that this many frames have arrived. They have, once this note has.
    Confirm {
        frames: u64,
    },
    Confirmed {
        frames: u64,
    },
}

const MOST_WORDS: usize = 3 + 2 * MAX_NICS;

impl Note {
    /// Whether its sender waits for an answer. That to a goodbye ends the link.
    pub(super) fn is_question(self) -> bool {
        matches!(
            self,
            Self::Ask { .. } | Self::Recall { .. } | Self::Confirm { .. } | Self::Goodbye
        )
    }

    pub(super) fn is_answer(self) -> bool {
        use Note::*;
        matches!(
            self,
            Grant { .. } | Deny { .. } | Decline { .. } | Return { .. } | Confirmed { .. }
        )
    }

    /// Runs `write` on its label and its bytes.
    pub(super) fn encode<T>(self, write: impl FnOnce(Label, &[u8]) -> T) -> T {
        let mut words = [U64::ZERO; MOST_WORDS];
        let mut fill = |tag, first: &[u64], more: &[u64]| {
            words.iter_mut().zip(first.iter().chain(more)).for_each(|(to, &from)| to.set(from));
            (tag, first.len() + more.len())
        };
        let (tag, len) = match self {
            Self::Ping => fill(0, &[], &[]),
            Self::Goodbye => fill(1, &[], &[]),
            Self::Ask { transfer, start, len } => {
                fill(2, &[transfer, start.key.0, start.address, len], &[])
            }
            Self::Grant { transfer, lease } => {
                fill(3, &[transfer, lease.start, lease.len], lease.keys.as_flattened())
            }
            Self::Deny { transfer } => fill(4, &[transfer], &[]),
            Self::Decline { transfer } => fill(5, &[transfer], &[]),
            Self::Done { transfer } => fill(6, &[transfer], &[]),
            Self::Recall { key } => fill(7, &[key.0], &[]),
            Self::Return { key } => fill(8, &[key.0], &[]),
            Self::Confirm { frames } => fill(9, &[frames], &[]),
            Self::Confirmed { frames } => fill(10, &[frames], &[]),
        };
        write(Label { channel: Label::TRANSPORT_CHANNEL, tag }, words[..len].as_bytes())
    }

    pub(super) fn decode(tag: u16, bytes: &[u8]) -> Option<Self> {
        Some(match (tag, <[U64]>::ref_from_bytes(bytes).ok()?) {
            (0, []) => Self::Ping,
            (1, []) => Self::Goodbye,
            (2, &[transfer, key, address, len]) => {
                let start = Remote::from_wire([key, address]);
                Self::Ask { transfer: transfer.get(), start, len: len.get() }
            }
            (3, [transfer, start, len, keys @ ..]) => {
                let keys = <[[U64; 2]; MAX_NICS]>::read_from_bytes(keys.as_bytes()).ok()?;
                let keys = keys.map(|pair| pair.map(U64::get));
                let lease = Lease { start: start.get(), len: len.get(), keys };
                Self::Grant { transfer: transfer.get(), lease }
            }
            (4, [transfer]) => Self::Deny { transfer: transfer.get() },
            (5, [transfer]) => Self::Decline { transfer: transfer.get() },
            (6, [transfer]) => Self::Done { transfer: transfer.get() },
            (7, [key]) => Self::Recall { key: Key(key.get()) },
            (8, [key]) => Self::Return { key: Key(key.get()) },
            (9, [frames]) => Self::Confirm { frames: frames.get() },
            (10, [frames]) => Self::Confirmed { frames: frames.get() },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn every_note_reads_back_and_no_part_of_one_does() {
        let (transfer, key) = (u64::MAX - 1, Key(77));
        let lease = Lease { start: 1, len: 2, keys: std::array::from_fn(|nic| [nic as u64, 9]) };
        for note in [
            Note::Ping,
            Note::Goodbye,
            Note::Confirm { frames: 3 },
            Note::Confirmed { frames: 3 },
            Note::Ask { transfer, start: Remote { key, address: 5 }, len: 6 },
            Note::Grant { transfer, lease },
            Note::Deny { transfer },
            Note::Decline { transfer },
            Note::Done { transfer },
            Note::Recall { key },
            Note::Return { key },
        ] {
            note.encode(|label, bytes| {
                assert_eq!(Note::decode(label.tag, bytes), Some(note));
                assert!(
                    (0..bytes.len()).all(|len| Note::decode(label.tag, &bytes[..len]).is_none())
                );
            });
        }
    }

    #[test]
    fn a_record_that_is_longer_than_its_frame_is_not_read() {
        let record = [RecordHead::new(Label::from_bits(3), 4).as_bytes(), b"four"].concat();
        assert_eq!(next_record(&mut &record[..]), Some((Label::from_bits(3), &b"four"[..])));
        assert!((0..record.len()).all(|len| next_record(&mut &record[..len]).is_none()));
    }

    #[test]
    fn a_greeting_needs_a_whole_endpoint_on_a_nic_that_can_exist() {
        let greeting = |senders_nic| {
            let way = Way { senders_nic, addressees_nic: 1, endpoint: vec![7; 16] };
            let (version, host) = ("1.2.3".into(), "node7".into());
            Greeting { head: GreetingHead::new_zeroed(), version, host, ways: vec![way] }.to_bytes()
        };
        let bytes = greeting(2);
        assert_eq!(Greeting::read(&bytes).unwrap().to_bytes(), bytes);
        assert!((0..bytes.len()).all(|len| Greeting::read(&bytes[..len]).is_none()));
        assert!(Greeting::read(&greeting(MAX_NICS as u8)).is_none());
    }

    #[test]
    fn a_fuzzed_greeting_is_refused_or_names_nics_that_can_exist() {
        let way = |senders_nic| Way { senders_nic, addressees_nic: 0, endpoint: vec![7; 16] };
        let (head, version, host) = (GreetingHead::new_zeroed(), "1.2.3".into(), "node7".into());
        let sample = Greeting { head, version, host, ways: vec![way(0), way(1)] }.to_bytes();
        bytelane_tests::fuzz(20_000, &[sample], |bytes| {
            let Some(Greeting { ways, .. }) = Greeting::read(bytes) else { return };
            assert!((1..=MAX_NICS).contains(&ways.len()));
            assert!(ways.iter().all(|way| usize::from(way.senders_nic) < MAX_NICS));
        });
    }

    #[test]
    fn fuzzed_records_are_refused_or_read_back() {
        let record =
            |label, bytes: &[u8]| [RecordHead::new(label, bytes.len()).as_bytes(), bytes].concat();
        let grant = Note::Grant { transfer: 1, lease: Lease::default() };
        let notes = [Note::Ping, Note::Done { transfer: 2 }, grant].map(|note| note.encode(record));
        bytelane_tests::fuzz(20_000, &[notes.concat()], |frame| {
            let (mut rest, mut read) = (frame, 0);
            while let Some((label, bytes)) = next_record(&mut rest) {
                read += size_of::<RecordHead>() + bytes.len();
                if let Some(note) = Note::decode(label.tag, bytes) {
                    note.encode(|again, written| {
                        assert_eq!((again.tag, written), (label.tag, bytes))
                    });
                }
            }
            assert_eq!(read + rest.len(), frame.len());
        });
    }
}
