//! What travels between endpoints: handshakes, which open a link, and then frames.
//!
//! A frame is a [`Header`] and any number of records, each a [`RecordHead`] and its bytes. A record
//! is a message for the engine, or a [`Control`] message for the transport.
//!
//! Three things travel out of band, outside the frames' order: a [`KEEPALIVE`], a [`Challenge`], and a
//! rejection, which is just the [`Handle`] of the link that the sender will not have.

use bytelane_fabric::{MAX_PATHS, MAX_RAILS};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::base::address::PackedName;
use crate::transport::{Key, Label, Remote};

/// Open MPI's tcp BTL sends this much eagerly, and programs have come to rely on it.
pub(crate) const MAX_MESSAGE: usize = 64 << 10;

pub(super) const MAX_FRAME: usize = size_of::<Header>() + size_of::<RecordHead>() + MAX_MESSAGE;

/// The peer drops it. Only its completion matters.
pub(super) const KEEPALIVE: &[u8] = &[0];

/// What a handshake has in place of a [`Header`]'s link.
const NO_LINK: u32 = u32::MAX;

/// What a challenge has there.
const CHALLENGE: u32 = u32::MAX - 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    pub(super) to: Handle,
    /// Providers complete receives in any order.
    pub(super) sequence: U32,
    /// The weight of all the messages that the sender has released on this link, wrapping round.
    pub(super) released: U32,
    /// The number of the frame that the sender awaits. It has all before that.
    pub(super) acknowledged: U32,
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

/// Asks whoever listens at the end of a path to show that it has the peer's cookie, which is not sent.
/// The name of the asker's endpoint follows. The answer is the same with a proof, and no name.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Challenge {
    pub(super) link: U32,
    /// The asker's rail, and the one that it means.
    pub(super) rails: [u8; 2],
    pub(super) nonce: U64,
    pub(super) proof: U64,
}

impl Challenge {
    pub(super) fn to_bytes(self, endpoint: &[u8]) -> Vec<u8> {
        [CHALLENGE.as_bytes(), self.as_bytes(), endpoint].concat()
    }

    pub(super) fn read(bytes: &[u8]) -> Option<(Self, &[u8])> {
        Self::read_from_prefix(bytes.strip_prefix(CHALLENGE.as_bytes())?).ok()
    }
}

/// Asks a device for a link, or replies to such a request. Its form must stay as it is, for versions
/// whose cards are alike to tell each other apart.
pub(crate) struct Handshake {
    pub(super) head: HandshakeHead,
    pub(super) version: String,
    pub(super) host: String,
    pub(super) pairs: Vec<NicPair>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct HandshakeHead {
    pub(super) receivers_cookie: [u8; 16],
    pub(super) senders_cookie: [u8; 16],
    pub(super) to: PackedName,
    pub(super) from: PackedName,
    pub(super) handle: Handle,
    pub(super) is_reply: u8,
    /// Equal for the processes of one host.
    pub(super) stack: [u8; 4],
}

/// One of the sender's endpoints, and the receiver's that may lead there.
#[derive(Default)]
pub(super) struct NicPair {
    pub(super) senders_nic: u8,
    pub(super) receivers_nic: u8,
    /// It is kept in case the others fail, and perhaps because it has failed itself.
    pub(super) is_spare: bool,
    pub(super) has_failed: bool,
    pub(super) grade: [u8; 4],
    pub(super) endpoint: Vec<u8>,
}

impl Handshake {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [NO_LINK.as_bytes(), self.head.as_bytes()].concat();
        for text in [&self.version, &self.host] {
            bytes.push(text.len() as u8);
            bytes.extend(text.as_bytes());
        }
        for pair in &self.pairs {
            let flags = u8::from(pair.is_spare) | u8::from(pair.has_failed) << 1;
            bytes.extend([pair.senders_nic, pair.receivers_nic, flags, pair.endpoint.len() as u8]);
            bytes.extend(pair.grade);
            bytes.extend(&pair.endpoint);
        }
        bytes
    }

    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.strip_prefix(NO_LINK.as_bytes())?;
        let (head, mut rest) = HandshakeHead::read_from_prefix(bytes).ok()?;
        let mut text = || {
            let len = usize::from(*rest.split_off_first()?);
            Some(String::from_utf8_lossy(rest.split_off(..len)?).into_owned())
        };
        let (version, host, mut pairs) = (text()?, text()?, Vec::new());
        while let Some(&[senders_nic, receivers_nic, flags, len]) = rest.split_off(..4) {
            let grade = rest.split_off(..4)?.try_into().ok()?;
            let endpoint = rest.split_off(..usize::from(len))?.to_vec();
            (usize::from(senders_nic) < MAX_RAILS).then_some(())?;
            let (is_spare, has_failed) = (flags & 1 != 0, flags & 2 != 0);
            pairs.push(NicPair {
                senders_nic,
                receivers_nic,
                is_spare,
                has_failed,
                grade,
                endpoint,
            });
        }
        let has_way_back = pairs.iter().any(|pair| !pair.is_spare);
        (has_way_back && pairs.len() <= MAX_PATHS).then_some(Self { head, version, host, pairs })
    }

    /// The one that it came by.
    pub(super) fn main_pair(&self) -> &NicPair {
        self.pairs.iter().find(|pair| !pair.is_spare).expect("one was read")
    }

    /// The index of the device that it is for.
    pub(crate) fn device(&self) -> u16 {
        crate::DeviceName::from(self.head.to).index
    }
}

/// What the provider must be told in order to reach a range of a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct RemoteKey {
    pub(super) start: u64,
    pub(super) len: u64,
    /// By the target's rail: the provider's key, and its address for the first byte.
    pub(super) keys: [[u64; 2]; MAX_RAILS],
}

impl RemoteKey {
    fn to_words(self) -> [u64; KEY_WORDS] {
        zerocopy::transmute!(self)
    }

    fn from_words(words: &[U64]) -> Option<Self> {
        Some(zerocopy::transmute!(<[U64; KEY_WORDS]>::try_from(words).ok()?.map(U64::get)))
    }

    /// Whether it names some memory, and none past the end of the address space.
    pub(super) fn is_possible(&self) -> bool {
        self.len > 0 && self.start.checked_add(self.len).is_some()
    }

    pub(super) fn covers(&self, address: u64, len: usize) -> bool {
        let end = address.checked_sub(self.start).and_then(|at| at.checked_add(len as u64));
        end.is_some_and(|end| end <= self.len)
    }
}

/// Asks for a remote key: to the whole region, or to just this range of the address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct KeyRequest {
    pub(super) transfer: u64,
    pub(super) start: Remote,
    pub(super) len: u64,
}

/// A control message: a record that one end of a link has for the other, and not for the engine.
/// Transfers go by their initiator's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Control {
    /// Asks for any frame in return.
    Ping,
    /// Nothing follows.
    Disconnect,
    /// Is answered by one of the next three.
    KeyRequest(KeyRequest),
    /// The key covers at least the range that was requested.
    KeyReply { transfer: u64, remote_key: RemoteKey },
    /// There is no such memory.
    NoSuchRegion { transfer: u64 },
    /// The memory cannot be registered, so it must be copied.
    CannotRegister { transfer: u64 },
    /// The transfer has ended, so its range of the address space may be deregistered.
    ReleaseKey { transfer: u64 },
    /// A region's key, which nobody has requested. It is held until it is recalled.
    RegionKey { key: Key, remote_key: RemoteKey },
    /// One use of the key to a range of the address space, for a get from the range's start.
    RangeKey { offer: u64, key: Key, remote_key: RemoteKey },
    /// The uses that are left are void.
    Withdraw { offer: u64 },
    /// The region is about to be released, or registered anew.
    Recall { key: Key },
    /// No transfer uses the region's key any more, and none will.
    RecallAck { key: Key },
    /// Asks the peer to acknowledge this many frames. They have arrived once this has.
    Flush { frames: u64 },
    /// They have all arrived.
    FlushAck { frames: u64 },
    /// A path has failed, or has lost frames, so the peer should try its own.
    PathDown,
}

const KEY_WORDS: usize = size_of::<RemoteKey>() / 8;
const MOST_WORDS: usize = 2 + KEY_WORDS;

impl Control {
    /// Whether its sender waits for a reply. That to a disconnect ends the link.
    pub(super) fn is_request(self) -> bool {
        matches!(
            self,
            Self::KeyRequest(_) | Self::Recall { .. } | Self::Flush { .. } | Self::Disconnect
        )
    }

    pub(super) fn is_reply(self) -> bool {
        use Control::*;
        matches!(
            self,
            KeyReply { .. }
                | NoSuchRegion { .. }
                | CannotRegister { .. }
                | RecallAck { .. }
                | FlushAck { .. }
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
            Self::Disconnect => fill(1, &[], &[]),
            Self::KeyRequest(KeyRequest { transfer, start, len }) => {
                fill(2, &[transfer, start.key.0, start.address, len], &[])
            }
            Self::KeyReply { transfer, remote_key } => fill(3, &[transfer], &remote_key.to_words()),
            Self::NoSuchRegion { transfer } => fill(4, &[transfer], &[]),
            Self::CannotRegister { transfer } => fill(5, &[transfer], &[]),
            Self::ReleaseKey { transfer } => fill(6, &[transfer], &[]),
            Self::Recall { key } => fill(7, &[key.0], &[]),
            Self::RecallAck { key } => fill(8, &[key.0], &[]),
            Self::Flush { frames } => fill(9, &[frames], &[]),
            Self::FlushAck { frames } => fill(10, &[frames], &[]),
            Self::RegionKey { key, remote_key } => fill(11, &[key.0], &remote_key.to_words()),
            Self::RangeKey { offer, key, remote_key } => {
                fill(12, &[offer, key.0], &remote_key.to_words())
            }
            Self::Withdraw { offer } => fill(13, &[offer], &[]),
            Self::PathDown => fill(14, &[], &[]),
        };
        write(Label { channel: Label::TRANSPORT_CHANNEL, tag }, words[..len].as_bytes())
    }

    pub(super) fn decode(tag: u16, bytes: &[u8]) -> Option<Self> {
        Some(match (tag, <[U64]>::ref_from_bytes(bytes).ok()?) {
            (0, []) => Self::Ping,
            (1, []) => Self::Disconnect,
            (2, &[transfer, key, address, len]) => {
                let start = Remote::from_wire([key, address]);
                Self::KeyRequest(KeyRequest { transfer: transfer.get(), start, len: len.get() })
            }
            (3, [transfer, rest @ ..]) => Self::KeyReply {
                transfer: transfer.get(),
                remote_key: RemoteKey::from_words(rest)?,
            },
            (4, [transfer]) => Self::NoSuchRegion { transfer: transfer.get() },
            (5, [transfer]) => Self::CannotRegister { transfer: transfer.get() },
            (6, [transfer]) => Self::ReleaseKey { transfer: transfer.get() },
            (7, [key]) => Self::Recall { key: Key(key.get()) },
            (8, [key]) => Self::RecallAck { key: Key(key.get()) },
            (9, [frames]) => Self::Flush { frames: frames.get() },
            (10, [frames]) => Self::FlushAck { frames: frames.get() },
            (11, [key, rest @ ..]) => {
                Self::RegionKey { key: Key(key.get()), remote_key: RemoteKey::from_words(rest)? }
            }
            (12, [offer, key, rest @ ..]) => {
                let (offer, key) = (offer.get(), Key(key.get()));
                Self::RangeKey { offer, key, remote_key: RemoteKey::from_words(rest)? }
            }
            (13, [offer]) => Self::Withdraw { offer: offer.get() },
            (14, []) => Self::PathDown,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn every_control_message_reads_back_and_no_part_of_one_does() {
        let (transfer, key) = (u64::MAX - 1, Key(77));
        let remote_key =
            RemoteKey { start: 1, len: 2, keys: std::array::from_fn(|nic| [nic as u64, 9]) };
        for control in [
            Control::Ping,
            Control::Disconnect,
            Control::PathDown,
            Control::Flush { frames: 3 },
            Control::FlushAck { frames: 3 },
            Control::KeyRequest(KeyRequest { transfer, start: Remote { key, address: 5 }, len: 6 }),
            Control::KeyReply { transfer, remote_key },
            Control::NoSuchRegion { transfer },
            Control::CannotRegister { transfer },
            Control::ReleaseKey { transfer },
            Control::Recall { key },
            Control::RecallAck { key },
            Control::RegionKey { key, remote_key },
            Control::RangeKey { offer: 4, key, remote_key },
            Control::Withdraw { offer: 4 },
        ] {
            control.encode(|label, bytes| {
                assert_eq!(Control::decode(label.tag, bytes), Some(control));
                assert!(
                    (0..bytes.len()).all(|len| Control::decode(label.tag, &bytes[..len]).is_none())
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
    fn a_handshake_needs_a_whole_endpoint_on_a_nic_that_can_exist() {
        let handshake = |senders_nic| {
            let pair = NicPair {
                senders_nic,
                receivers_nic: 1,
                endpoint: vec![7; 16],
                ..NicPair::default()
            };
            let (version, host) = ("1.2.3".into(), "node7".into());
            Handshake { head: HandshakeHead::new_zeroed(), version, host, pairs: vec![pair] }
                .to_bytes()
        };
        let bytes = handshake(2);
        assert_eq!(Handshake::read(&bytes).unwrap().to_bytes(), bytes);
        assert!((0..bytes.len()).all(|len| Handshake::read(&bytes[..len]).is_none()));
        assert!(Handshake::read(&handshake(MAX_RAILS as u8)).is_none());
    }

    #[test]
    fn a_fuzzed_handshake_is_refused_or_names_nics_that_can_exist() {
        let pair = |senders_nic| NicPair {
            senders_nic,
            receivers_nic: 0,
            endpoint: vec![7; 16],
            ..NicPair::default()
        };
        let (head, version, host) = (HandshakeHead::new_zeroed(), "1.2.3".into(), "node7".into());
        let sample = Handshake { head, version, host, pairs: vec![pair(0), pair(1)] }.to_bytes();
        bytelane_tests::fuzz(20_000, &[sample], |bytes| {
            let Some(Handshake { pairs, .. }) = Handshake::read(bytes) else { return };
            assert!((1..=MAX_PATHS).contains(&pairs.len()));
            assert!(pairs.iter().all(|pair| usize::from(pair.senders_nic) < MAX_RAILS));
        });
    }

    #[test]
    fn fuzzed_records_are_refused_or_read_back() {
        let record =
            |label, bytes: &[u8]| [RecordHead::new(label, bytes.len()).as_bytes(), bytes].concat();
        let grant = Control::KeyReply { transfer: 1, remote_key: RemoteKey::default() };
        let controls = [Control::Ping, Control::ReleaseKey { transfer: 2 }, grant]
            .map(|control| control.encode(record));
        bytelane_tests::fuzz(20_000, &[controls.concat()], |frame| {
            let (mut rest, mut read) = (frame, 0);
            while let Some((label, bytes)) = next_record(&mut rest) {
                read += size_of::<RecordHead>() + bytes.len();
                if let Some(control) = Control::decode(label.tag, bytes) {
                    control.encode(|again, written| {
                        assert_eq!((again.tag, written), (label.tag, bytes))
                    });
                }
            }
            assert_eq!(read + rest.len(), frame.len());
        });
    }
}
