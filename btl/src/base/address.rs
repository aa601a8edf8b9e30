//! How devices are named and found.

use std::fmt;

use bytelane_modex::{Cookie, ProcessName, Record, TransportAddress};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, Result};

const TOKEN_VERSION: u8 = 1;

/// A token leaves out network addresses to stay within this, so that NCCL's handle has room for more.
const PREFERRED_TOKEN: usize = 120;

/// A device, among all those of all jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceName {
    /// The process that it belongs to.
    pub process: ProcessName,
    /// Its index in that process.
    pub index: u16,
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            0 => write!(f, "{}", self.process),
            index => write!(f, "device {index} of {}", self.process),
        }
    }
}

/// A [`DeviceName`] as it travels.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct PackedName {
    job: U64,
    rank: U32,
    index: U16,
}

impl From<DeviceName> for PackedName {
    fn from(DeviceName { process, index }: DeviceName) -> Self {
        Self { job: process.job.into(), rank: process.rank.into(), index: index.into() }
    }
}

impl From<PackedName> for DeviceName {
    fn from(PackedName { job, rank, index }: PackedName) -> Self {
        Self { process: ProcessName { job: job.get(), rank: rank.get() }, index: index.get() }
    }
}

/// All that it takes to connect to a device. It holds the process's cookie, so keep it in the job.
#[derive(Clone, Debug, Eq)]
pub struct Address {
    device: DeviceName,
    cookie: Cookie,
    transports: Vec<TransportAddress>,
    /// For errors. A token has no room for it.
    pub(crate) host: Option<String>,
}

impl PartialEq for Address {
    fn eq(&self, other: &Self) -> bool {
        (self.device, self.cookie, &self.transports)
            == (other.device, other.cookie, &other.transports)
    }
}

/// Followed by each transport's name and address, each behind a length byte.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct TokenHead {
    version: u8,
    transports: u8,
    device: PackedName,
    cookie: [u8; 16],
}

impl Address {
    /// The most bytes that a token takes.
    pub const MAX_TOKEN: usize = 128;

    /// The address of device `index` of the process that published `record`.
    pub fn new(record: &Record, index: u16) -> Result<Self> {
        if index >= record.devices {
            return Err(Error::Invalid(format!(
                "{} has {} device(s), so none has index {index}; raise BYTELANE_DEVICES there",
                record.name, record.devices
            )));
        }
        let len = token_len(&shortened(&record.addresses));
        if len > Self::MAX_TOKEN {
            return Err(Error::Invalid(format!(
                "the transports' names and addresses make a token of {len} bytes, and the limit is {}",
                Self::MAX_TOKEN
            )));
        }
        Ok(Self {
            device: DeviceName { process: record.name, index },
            cookie: record.cookie,
            transports: record.addresses.clone(),
            host: Some(record.host.clone()),
        })
    }

    /// That of another of the process's devices, whether or not it has one with this index.
    pub(crate) fn with_index(self, index: u16) -> Self {
        Self { device: DeviceName { index, ..self.device }, ..self }
    }

    /// The device that this leads to.
    pub fn device(&self) -> DeviceName {
        self.device
    }

    /// The secret that the device's process expects of those who connect.
    pub fn cookie(&self) -> Cookie {
        self.cookie
    }

    /// What the transport called `name` published, if the process has it.
    pub fn transport(&self, name: &str) -> Option<&[u8]> {
        let part = self.transports.iter().find(|part| part.transport == name)?;
        Some(&part.bytes)
    }

    /// The address as at most [`MAX_TOKEN`](Self::MAX_TOKEN) bytes. Of a host's many network addresses, it
    /// has the best that fit.
    pub fn to_token(&self) -> Vec<u8> {
        let head = TokenHead {
            version: TOKEN_VERSION,
            transports: self.transports.len() as u8,
            device: self.device.into(),
            cookie: *self.cookie.as_bytes(),
        };
        let mut token = head.as_bytes().to_vec();
        for part in &shortened(&self.transports) {
            for field in [part.transport.as_bytes(), &part.bytes] {
                token.push(field.len() as u8);
                token.extend_from_slice(field);
            }
        }
        token
    }

    /// Reads a token. Padding after it is ignored.
    pub fn from_token(token: &[u8]) -> Result<Self> {
        let malformed = || Error::Malformed("address token".into());
        let token = &token[..token.len().min(Self::MAX_TOKEN)];
        let (head, mut rest) = TokenHead::read_from_prefix(token).map_err(|_| malformed())?;
        if head.version != TOKEN_VERSION {
            return Err(Error::Malformed(format!(
                "address token: its format is {}, and this build reads {TOKEN_VERSION}",
                head.version
            )));
        }
        let mut field = || {
            let len = *rest.split_off_first()?;
            rest.split_off(..usize::from(len)).map(<[u8]>::to_vec)
        };
        let transports = (0..head.transports)
            .map(|_| {
                let transport = String::from_utf8(field()?).ok()?;
                Some(TransportAddress { transport, bytes: field()? })
            })
            .collect::<Option<_>>()
            .ok_or_else(malformed)?;
        Ok(Self {
            device: head.device.into(),
            cookie: Cookie::from_bytes(head.cookie),
            transports,
            host: None,
        })
    }
}

fn token_len(parts: &[TransportAddress]) -> usize {
    size_of::<TokenHead>()
        + parts.iter().map(|part| 2 + part.transport.len() + part.bytes.len()).sum::<usize>()
}

fn shortened(parts: &[TransportAddress]) -> Vec<TransportAddress> {
    let mut parts = parts.to_vec();
    while token_len(&parts) > PREFERRED_TOKEN
        && let Some(part) = parts.iter_mut().find(|part| part.transport == "fabric")
        && let Some(card) = bytelane_fabric::shorten_card(&part.bytes)
    {
        part.bytes = card;
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(address_len: usize) -> Record {
        let name = ProcessName { job: u64::MAX - 1, rank: 7 };
        let mut record = Record::new(name, "node".into(), 3, Cookie::from_bytes([9; 16]));
        let bytes = vec![5; address_len];
        record.addresses.push(TransportAddress { transport: "shm".into(), bytes });
        record
    }

    #[test]
    fn a_token_reads_back_even_with_padding() {
        let address = Address::new(&record(16), 2).unwrap();
        let mut token = address.to_token();
        assert_eq!(Address::from_token(&token).unwrap(), address);
        token.resize(200, 0xff);
        assert_eq!(Address::from_token(&token).unwrap(), address);
    }

    #[test]
    fn a_cut_token_is_an_error() {
        let token = Address::new(&record(16), 0).unwrap().to_token();
        for len in 0..token.len() {
            assert!(matches!(Address::from_token(&token[..len]), Err(Error::Malformed(_))));
        }
    }

    #[test]
    fn tokens_stop_at_128_bytes() {
        assert_eq!(Address::new(&record(91), 0).unwrap().to_token().len(), 128);
        assert!(Address::new(&record(92), 0).unwrap_err().to_string().contains("129 bytes"));
    }

    #[test]
    fn a_device_that_the_process_lacks_has_no_address() {
        assert!(Address::new(&record(16), 3).unwrap_err().to_string().contains("has 3 device"));
    }

    #[test]
    fn a_fuzzed_token_is_refused_or_reads_back() {
        let samples = [0, 16, 91].map(|len| Address::new(&record(len), 1).unwrap().to_token());
        bytelane_tests::fuzz(20_000, &samples, |token| match Address::from_token(token) {
            Ok(address) => {
                let again = address.to_token();
                assert!(token.starts_with(&again) && again.len() <= Address::MAX_TOKEN);
            }
            Err(error) => assert!(matches!(error, Error::Malformed(_))),
        });
    }
}
