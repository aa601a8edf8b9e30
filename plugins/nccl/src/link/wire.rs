//! What the two ends of a connection tell each other.

use bytelane::Address;
use bytelane::transport::{Key, Remote};
use zerocopy::little_endian::{I32, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::requests::Slot;
use crate::error::{Error, Result};

/// NCCL reads a message's size as an `int`.
pub(crate) const MAX_MESSAGE: usize = i32::MAX as usize;

/// What NCCL carries from a listener to its callers.
#[derive(Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Handle {
    pub(super) listener: U64,
    /// An engine without shared memory has a token of at most this length.
    token: [u8; 120],
}

impl Handle {
    pub(super) fn new(address: &Address, listener: u64) -> Self {
        let (mut handle, token) = (Self::new_zeroed(), address.to_token());
        handle.token[..token.len()].copy_from_slice(&token);
        Self { listener: listener.into(), ..handle }
    }

    pub(crate) fn address(&self) -> Result<Address> {
        Address::from_token(&self.token).map_err(|error| {
            Error::Usage(format!("the peer's handle is not this plugin's: {error}"))
        })
    }
}

/// The start of a message. Each names a connection by its sender's number for it.
pub(super) trait Head: FromBytes + IntoBytes + Immutable + KnownLayout {
    const TAG: u16;
}

macro_rules! heads {
    ($($(#[$doc:meta])* $tag:literal => $name:ident $fields:tt)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C)]
        pub(super) struct $name $fields

        impl Head for $name {
            const TAG: u16 = $tag;
        }
    )*};
}

heads! {
    /// Opens a connection.
    1 => Hello { pub connection: U64, pub listener: U64 }

    /// One of the `parts` buffers of a receive.
    2 => Offer {
        pub buffer: BufferName,
        pub parts: u8,
        pub is_on_host: u8,
        pub tag: I32,
        pub capacity: U32,
        pub key: U64,
        pub address: U64,
    }

    /// The send that was matched with an offer. Its bytes follow, unless they have been put or
    /// exceed the capacity.
    3 => Delivery { pub buffer: BufferName, pub len: U32 }

    4 => SenderClosed { pub connection: U64 }

    5 => ReceiverClosed { pub connection: U64 }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct BufferName {
    pub connection: U64,
    pub receive: Slot,
    pub part: u8,
}

impl Offer {
    pub(super) fn place(&self) -> Remote {
        Remote { key: Key::from_bits(self.key.get()), address: self.address.get() }
    }
}
