//! What is said in a call: a hello, and a welcome or a refusal in return.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use zerocopy::native_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::files::Files;
use crate::transport::{VERSION, check_version};

const MAX_PACKET: usize = 1024;

// These numbers, and a refusal's form, must stay as they are for versions to tell each other apart.
const REFUSAL: u8 = 0;
const HELLO: u8 = 1;
const WELCOME: u8 = 2;

/// Whom a caller wants, and its proof that it belongs to the job.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Callee {
    pub(super) index: U16,
    pub(super) cookie: [u8; 16],
    pub(super) wants_files: u8,
}

pub(super) enum Packet<Fd> {
    Hello(Callee),
    /// The device is open.
    Welcome(Option<Files<Fd>>),
    Refusal(String),
}

pub(super) enum Received {
    Nothing,
    Closed,
    Packet(Packet<OwnedFd>),
    /// Why it could not be understood.
    Bad(String),
}

/// Never blocks.
pub(super) fn send(socket: impl AsFd, packet: Packet<BorrowedFd<'_>>) -> Result<(), Errno> {
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    let (bytes, files) = match packet {
        Packet::Hello(callee) => {
            ([&[HELLO], VERSION.as_bytes(), b"\0", callee.as_bytes()].concat(), None)
        }
        Packet::Welcome(files) => (vec![WELCOME], files.map(Files::into_list)),
        Packet::Refusal(reason) => ([&[REFUSAL], reason.as_bytes()].concat(), None),
    };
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
    let files = files.collect();
    if message.flags.contains(ReturnFlags::CTRUNC) {
        return Received::Bad("too many open files; raise `ulimit -n`".into());
    }
    decode(&bytes[..message.bytes], files).map_or_else(Received::Bad, Received::Packet)
}

fn decode(bytes: &[u8], files: Vec<OwnedFd>) -> Result<Packet<OwnedFd>, String> {
    let garbled = || String::from("a packet that is not bytelane's");
    match bytes.split_first().ok_or_else(garbled)? {
        (&HELLO, rest) => {
            let end = rest.iter().position(|&byte| byte == 0).ok_or_else(garbled)?;
            check_version(&String::from_utf8_lossy(&rest[..end]))?;
            Callee::read_from_bytes(&rest[end + 1..]).map(Packet::Hello).map_err(|_| garbled())
        }
        (&WELCOME, []) => Ok(Packet::Welcome(Files::from_list(files))),
        (&REFUSAL, reason) => Ok(Packet::Refusal(String::from_utf8_lossy(reason).into_owned())),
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
    fn a_fuzzed_packet_is_refused_unless_it_has_its_exact_length() {
        let hello = [&[HELLO], VERSION.as_bytes(), b"\0", &[7; size_of::<Callee>()]].concat();
        let samples = [hello, vec![WELCOME], b"\0why".to_vec()];
        bytelane_tests::fuzz(10_000, &samples, |bytes| match decode(bytes, Vec::new()) {
            Ok(Packet::Hello(_)) => assert_eq!(bytes.len(), samples[0].len()),
            Ok(Packet::Welcome(_)) => assert_eq!(bytes.len(), 1),
            Ok(Packet::Refusal(_)) => assert_eq!(bytes[0], REFUSAL),
            Err(reason) => assert!(reason.contains("bytelane")),
        });
    }
}
