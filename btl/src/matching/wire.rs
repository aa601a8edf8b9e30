//! The headers of matched messages and requests to send, and the messages that finish them.
//!
//! A header has only the parts that the flags in its label name. The usual one is its envelope alone,
//! 12 bytes, which leaves 44 of a cache line to the payload.

use zerocopy::little_endian::{I32, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Protocol;
use crate::base::envelope::Envelope;
use crate::memory::Remote;
use crate::messaging::{Channel, Head};
use crate::transport::Label;

const FINGERPRINT: u16 = 1;
/// The sender's number for the send follows.
const AWAITS_FINISH: u16 = 2;
/// The payload's key, address and length follow, and the payload does not.
const AT_SENDER: u16 = 4;
const BUFFERED: u16 = 8;
/// The payload's length follows, and its pieces are the sender's next messages.
const IN_PIECES: u16 = 16;

/// No process has this much memory. A message that cannot be fetched holds up those behind it.
const LONGEST_PAYLOAD: u64 = 1 << 48;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PackedEnvelope(U32, U32, I32);

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Typed([u8; 12], U32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) envelope: Envelope,
    pub(crate) fingerprint: u32,
    /// The payload's.
    pub(crate) len: usize,
    /// What the finish message must quote, if the sender waits for one.
    pub(super) send: Option<u64>,
    /// Where the payload is, unless it follows.
    pub(super) remote: Option<Remote>,
    pub(super) is_buffered: bool,
    pub(crate) is_in_pieces: bool,
}

impl Header {
    pub(crate) const LONGEST: usize = 48;
    pub(crate) const LONGEST_EAGER: usize = 24;

    /// The usual header and its flags, for those who have no time for the others.
    pub(crate) const BARE: u16 = 0;

    #[inline(always)]
    pub(crate) fn encode_bare(Envelope { context, source, tag }: Envelope) -> [u8; 12] {
        zerocopy::transmute!(PackedEnvelope(context.into(), source.into(), tag.into()))
    }

    #[inline(always)]
    pub(crate) fn decode_bare(bytes: &[u8]) -> Option<(Envelope, &[u8])> {
        let (PackedEnvelope(context, source, tag), rest) =
            FromBytes::read_from_prefix(bytes).ok()?;
        Some((Envelope { context: context.get(), source: source.get(), tag: tag.get() }, rest))
    }

    /// Likewise with a fingerprint.
    pub(crate) const TYPED: u16 = FINGERPRINT;

    #[inline(always)]
    pub(crate) fn encode_typed(envelope: Envelope, fingerprint: u32) -> [u8; 16] {
        zerocopy::transmute!(Typed(Self::encode_bare(envelope), fingerprint.into()))
    }

    /// That of a payload which follows.
    #[inline]
    pub(crate) fn eager(envelope: Envelope, fingerprint: u32, len: usize) -> Self {
        Self { envelope, fingerprint, len, ..Self::default() }
    }

    /// The same message's, when it is send number `send` and its payload is at `start`.
    #[inline]
    pub(crate) fn by(self, protocol: Protocol, send: u64, start: Remote) -> Self {
        let is_buffered = protocol == Protocol::BufferedRendezvous;
        let remote = (is_buffered || protocol == Protocol::Rendezvous).then_some(start);
        let is_in_pieces = protocol == Protocol::EagerInPieces;
        let send = (protocol != Protocol::Eager && !is_in_pieces).then_some(send);
        Self { send, remote, is_buffered, is_in_pieces, ..self }
    }

    #[inline]
    pub(crate) fn label(&self, channel: Channel) -> Label {
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        channel.label(
            flag(FINGERPRINT, self.fingerprint != 0)
                | flag(AWAITS_FINISH, self.send.is_some())
                | flag(AT_SENDER, self.remote.is_some())
                | flag(BUFFERED, self.is_buffered)
                | flag(IN_PIECES, self.is_in_pieces),
        )
    }

    #[inline]
    pub(crate) fn encode(&self) -> Head {
        let mut head = Head::new(&Self::encode_bare(self.envelope));
        if self.fingerprint != 0 {
            head.append(&self.fingerprint.to_le_bytes());
        }
        if let Some(send) = self.send {
            head.append(&send.to_le_bytes());
        }
        if let Some(start) = self.remote {
            head.append(start.to_wire().as_bytes());
            head.append(&(self.len as u64).to_le_bytes());
        }
        if self.is_in_pieces {
            head.append(&(self.len as u32).to_le_bytes());
        }
        head
    }

    /// The header and the payload that follows it. Nothing if the message is malformed.
    #[inline]
    pub(crate) fn decode(flags: u16, bytes: &[u8]) -> Option<(Self, &[u8])> {
        fn take<T: FromBytes>(bytes: &mut &[u8]) -> Option<T> {
            T::read_from_bytes(bytes.split_off(..size_of::<T>())?).ok()
        }
        let (envelope, mut bytes) = Self::decode_bare(bytes)?;
        let mut header = Self { envelope, is_buffered: flags & BUFFERED != 0, ..Self::default() };
        if flags & FINGERPRINT != 0 {
            header.fingerprint = take::<U32>(&mut bytes)?.get();
        }
        if flags & AWAITS_FINISH != 0 {
            header.send = Some(take::<U64>(&mut bytes)?.get());
        }
        header.len = bytes.len();
        match flags & !FINGERPRINT {
            0 | AWAITS_FINISH => {}
            IN_PIECES => {
                let len = take::<U32>(&mut bytes)?.get() as usize;
                ((1..=Protocol::LONGEST_IN_PIECES).contains(&len) && bytes.is_empty())
                    .then_some(())?;
                (header.len, header.is_in_pieces) = (len, true);
            }
            flags if flags & !BUFFERED == AWAITS_FINISH | AT_SENDER => {
                header.remote = Some(Remote::from_wire(take(&mut bytes)?));
                let len = take::<U64>(&mut bytes)?.get();
                header.len = (len < LONGEST_PAYLOAD && bytes.is_empty()).then_some(len as usize)?;
            }
            _ => return None,
        }
        Some((header, bytes))
    }

    /// Whether it may come on `channel`.
    #[inline]
    pub(crate) fn suits(&self, channel: Channel) -> bool {
        match channel {
            Channel::LongPlain => self.is_buffered,
            Channel::Note => self.send.is_none() && !self.is_in_pieces,
            _ => true,
        }
    }
}

/// Each quotes the sender's number for a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finish {
    /// The receiver has no more need of the sender's memory.
    Done(u64),
    /// The sender would like the receiver to forget the message.
    Cancel(u64),
    /// The receiver has.
    Cancelled(u64),
}

impl Finish {
    pub(crate) fn encode(self) -> (Label, [u8; 8]) {
        let (tag, send) = match self {
            Self::Done(send) => (0, send),
            Self::Cancel(send) => (1, send),
            Self::Cancelled(send) => (2, send),
        };
        (Channel::Finish.label(tag), send.to_le_bytes())
    }

    pub(crate) fn decode(tag: u16, bytes: &[u8]) -> Option<Self> {
        let kind = [Self::Done, Self::Cancel, Self::Cancelled].get(usize::from(tag)).copied()?;
        Some(kind(u64::from_le_bytes(bytes.try_into().ok()?)))
    }
}
