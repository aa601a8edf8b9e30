//! What a rank tells its peers about itself.

use crate::{Cookie, ProcessName};

/// All that a peer needs in order to connect to one rank.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The process that this record describes.
    pub name: ProcessName,
    /// Its host name, for reports. Inside containers it proves nothing about locality.
    pub host: String,
    /// How many devices it has.
    pub devices: u16,
    /// The secret that a peer presents when it connects.
    pub cookie: Cookie,
    /// Where its transports can be reached.
    pub addresses: Vec<TransportAddress>,
}

impl Record {
    /// A record with no addresses yet.
    pub fn new(name: ProcessName, host: String, devices: u16, cookie: Cookie) -> Self {
        Self { name, host, devices, cookie, addresses: Vec::new() }
    }
}

/// Where one transport of a rank can be reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransportAddress {
    /// The transport's name, such as `shm`.
    pub transport: String,
    /// The address, which only that transport understands.
    pub bytes: Vec<u8>,
}
