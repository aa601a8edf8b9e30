//! Datagrams to a process's service thread. Each only prompts it to look at something, so it does no
//! harm if one is lost, or is a stranger's.

use std::os::fd::{AsFd, BorrowedFd};

use super::Node;
use super::socket::{SocketName, receive_datagrams};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mail {
    /// A request has waited long in this device's queue.
    Reminder(u16),
    /// A segment in which this device is a writer has news for it.
    Review(u16),
    /// The sender has closed its socket.
    Goodbye,
}

impl Mail {
    fn encode(self) -> [u8; 3] {
        let (kind, device) = match self {
            Self::Reminder(device) => (0, device),
            Self::Review(device) => (1, device),
            Self::Goodbye => (2, 0),
        };
        let [low, high] = device.to_le_bytes();
        [kind, low, high]
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let &[kind, low, high] = bytes else { return None };
        let device = u16::from_le_bytes([low, high]);
        [Self::Reminder(device), Self::Review(device), Self::Goodbye].get(kind as usize).copied()
    }
}

impl Node {
    pub(in super::super) fn post(&self, to: SocketName, mail: Mail) {
        self.sender.send(to, None, &mail.encode());
    }

    /// Readable when there is mail.
    pub(crate) fn mailbox(&self) -> BorrowedFd<'_> {
        self.mailbox.as_ref().expect("only `drop` takes it").as_fd()
    }

    /// Adds the waiting mail to `mail`, each piece once.
    pub(crate) fn collect_mail(&self, mail: &mut Vec<Mail>) {
        receive_datagrams(self.mailbox(), |bytes| {
            mail.extend(Mail::decode(bytes).filter(|piece| !mail.contains(piece)));
        });
    }
}
