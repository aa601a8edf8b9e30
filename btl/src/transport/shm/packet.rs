//! What two devices say over their Unix socket: enough to swap shared memory, and little after.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use zerocopy::native_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::file_limit;
use crate::base::address::PackedName;
use crate::transport::{VERSION, check_version};

const MAX_PACKET: usize = 1024;

// These numbers, and a refusal's form, must stay as they are for versions to tell each other apart.
const REFUSAL: u8 = 0;
const HELLO: u8 = 1;
const WELCOME: u8 = 2;
const REMINDER: u8 = 3;
const GOODBYE: u8 = 4;

/// How a device presents itself. Its files travel with this.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Info {
    pub(super) name: PackedName,
    /// The number that the other device must put on the messages that it sends to this one.
    pub(super) source: U16,
    pub(super) probe_address: U64,
    pub(super) probe_value: U64,
    pub(super) is_under_valgrind: u8,
    /// Not zero if the file after the doorbell is a heap.
    pub(super) has_heap: u8,
}

/// Whom a caller wants, and its proof that it belongs to the job.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Callee {
    pub(super) index: U16,
    pub(super) cookie: [u8; 16],
}

pub(super) struct Introduction<Fd> {
    pub(super) info: Info,
    pub(super) segment: Fd,
    pub(super) doorbell: Fd,
    pub(super) heap: Option<Fd>,
    pub(super) arena: Option<Fd>,
}

pub(super) enum Packet<Fd> {
    Hello(Callee, Introduction<Fd>),
    Welcome(Introduction<Fd>),
    Refusal(String),
    /// A request has waited long in the other's queue.
    Reminder,
    /// The close that follows is an orderly one.
    Goodbye,
}

pub(super) enum Received {
    Nothing,
    Closed,
    Packet(Packet<OwnedFd>),
    /// Why it could not be understood.
    Bad(String),
}

/// Never blocks.
pub(super) fn send(socket: impl AsFd, packet: &Packet<BorrowedFd<'_>>) -> Result<(), Errno> {
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    let (bytes, introduction) = match packet {
        Packet::Hello(callee, own) => {
            let parts =
                [&[HELLO], VERSION.as_bytes(), b"\0", callee.as_bytes(), own.info.as_bytes()];
            (parts.concat(), Some(own))
        }
        Packet::Welcome(own) => ([&[WELCOME], own.info.as_bytes()].concat(), Some(own)),
        Packet::Refusal(reason) => ([&[REFUSAL], reason.as_bytes()].concat(), None),
        // Sent in the steady state, so it must not allocate.
        Packet::Reminder => return rustix::net::send(socket, &[REMINDER], flags).map(drop),
        Packet::Goodbye => (vec![GOODBYE], None),
    };
    let files = introduction.map(|own| {
        [&[own.segment, own.doorbell], own.heap.as_slice(), own.arena.as_slice()].concat()
    });
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if let Some(files) = &files {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    sendmsg(socket, &[IoSlice::new(&bytes)], &mut control, flags).map(drop)
}

/// Never blocks.
pub(super) fn receive(socket: impl AsFd) -> Received {
    let mut bytes = [0; MAX_PACKET];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let message = loop {
        match recvmsg(&socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags) {
            Ok(message) if message.bytes > 0 => break message,
            // A peer that closed with packets unread is reported once, ahead of its last words.
            Err(Errno::CONNRESET | Errno::INTR) => {}
            Err(Errno::AGAIN) => return Received::Nothing,
            Ok(_) | Err(_) => return Received::Closed,
        }
    };
    let files = control.drain().flat_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => files.collect(),
        _ => Vec::new(),
    });
    let files = files.map(file_limit::renumber).collect();
    if message.flags.contains(ReturnFlags::CTRUNC) {
        return Received::Bad("too many open files; raise `ulimit -n`".into());
    }
    decode(&bytes[..message.bytes], files).map_or_else(Received::Bad, Received::Packet)
}

fn decode(bytes: &[u8], files: Vec<OwnedFd>) -> Result<Packet<OwnedFd>, String> {
    let garbled = || String::from("a packet that is not bytelane's");
    let introduction = |info: &[u8]| {
        let info = Info::read_from_bytes(info).map_err(|_| garbled())?;
        let mut files = files.into_iter();
        let (segment, doorbell) = files.next().zip(files.next()).ok_or_else(garbled)?;
        let heap = (info.has_heap != 0).then(|| files.next().ok_or_else(garbled)).transpose()?;
        Ok::<_, String>(Introduction { info, segment, doorbell, heap, arena: files.next() })
    };
    match bytes.split_first().ok_or_else(garbled)? {
        (&HELLO, rest) => {
            let end = rest.iter().position(|&byte| byte == 0).ok_or_else(garbled)?;
            check_version(&String::from_utf8_lossy(&rest[..end]))?;
            let (callee, info) =
                Callee::read_from_prefix(&rest[end + 1..]).map_err(|_| garbled())?;
            Ok(Packet::Hello(callee, introduction(info)?))
        }
        (&WELCOME, info) => Ok(Packet::Welcome(introduction(info)?)),
        (&REFUSAL, reason) => Ok(Packet::Refusal(String::from_utf8_lossy(reason).into_owned())),
        (&REMINDER, []) => Ok(Packet::Reminder),
        (&GOODBYE, []) => Ok(Packet::Goodbye),
        _ => Err(garbled()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hello_from_another_version_names_both() {
        let reason = decode(b"\x019.8.7\0whatever follows", Vec::new()).err().unwrap();
        assert!(reason.contains("9.8.7") && reason.contains(VERSION), "{reason}");
    }

    #[test]
    fn an_introduction_without_its_files_is_refused() {
        let welcome = [&[WELCOME][..], &[0; size_of::<Info>()]].concat();
        assert!(decode(&welcome, Vec::new()).is_err());
    }

    #[test]
    fn a_fuzzed_packet_is_refused_unless_it_has_its_exact_length() {
        let info = [7; size_of::<Info>()];
        let hello =
            [&[HELLO], VERSION.as_bytes(), b"\0", &[7; size_of::<Callee>()], &info].concat();
        let samples = [hello, [&[WELCOME][..], &info].concat(), vec![REMINDER], b"\0why".to_vec()];
        let file = std::fs::File::open("/dev/null").unwrap();
        bytelane_tests::fuzz(10_000, &samples, |bytes| {
            let files = (0..2).map(|_| file.try_clone().unwrap().into());
            match decode(bytes, files.collect()) {
                Ok(Packet::Hello(..)) => assert_eq!(bytes.len(), samples[0].len()),
                Ok(Packet::Welcome(_)) => assert_eq!(bytes.len(), samples[1].len()),
                Ok(Packet::Reminder | Packet::Goodbye) => assert_eq!(bytes.len(), 1),
                Ok(Packet::Refusal(_)) => assert_eq!(bytes[0], REFUSAL),
                Err(reason) => assert!(reason.contains("bytelane")),
            }
        });
    }
}
