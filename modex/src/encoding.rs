//! A record as bytes.
//!
//! Integers are little-endian. A *field* is a `u16` length and then that many bytes.
//!
//! | Part | Contents |
//! |---|---|
//! | Prefix, the same in every format | `BYLN`, format `u16`, the writer's release as a field |
//! | Process | job `u64`, rank `u32`, host field, devices `u16`, 16 bytes of cookie |
//! | Addresses | count `u16`, then for each a transport field and an address field |

use crate::{Cookie, Error, ProcessName, Record, Result, TransportAddress};

const MAGIC: [u8; 4] = *b"BYLN";
/// Changes whenever anything after the prefix does.
const FORMAT: u16 = 1;
const RELEASE: &str = env!("CARGO_PKG_VERSION");

impl Record {
    /// The most bytes that an encoded record takes. No part of it has a smaller limit.
    pub const MAX_ENCODED_LEN: usize = u16::MAX as usize;

    /// Encodes the record in a versioned form that is the same on every architecture.
    ///
    /// # Errors
    /// [`Error::TooLarge`] if the result would exceed [`Record::MAX_ENCODED_LEN`].
    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut out = MAGIC.to_vec();
        out.extend(FORMAT.to_le_bytes());
        write_field(&mut out, RELEASE.as_bytes());

        out.extend(self.name.job.to_le_bytes());
        out.extend(self.name.rank.to_le_bytes());
        write_field(&mut out, self.host.as_bytes());
        out.extend(self.devices.to_le_bytes());
        out.extend(self.cookie.as_bytes());

        write_count(&mut out, self.addresses.len());
        for address in &self.addresses {
            write_field(&mut out, address.transport.as_bytes());
            write_field(&mut out, &address.bytes);
        }

        if out.len() > Self::MAX_ENCODED_LEN {
            return Err(Error::TooLarge { len: out.len() });
        }
        Ok(out)
    }

    /// Decodes what [`Record::encode`] wrote.
    ///
    /// # Errors
    /// [`Error::Version`] for a record in another format, and [`Error::Malformed`] for any
    /// other input that is not exactly one record.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > Self::MAX_ENCODED_LEN {
            return Err(Error::Malformed("it is longer than any record"));
        }
        let mut reader = Reader { rest: bytes };
        reader.check_prefix()?;
        let record = reader.record()?;
        if !reader.rest.is_empty() {
            return Err(Error::Malformed("more bytes follow its end"));
        }
        Ok(record)
    }
}

fn write_count(out: &mut Vec<u8>, count: usize) {
    // A count that this cast cuts short makes the whole record too large, so it is never sent.
    out.extend((count as u16).to_le_bytes());
}

fn write_field(out: &mut Vec<u8>, bytes: &[u8]) {
    write_count(out, bytes.len());
    out.extend(bytes);
}

const TRUNCATED: Error = Error::Malformed("it ends early");

struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn check_prefix(&mut self) -> Result<()> {
        if self.array()? != MAGIC {
            return Err(Error::Malformed("bytelane did not write it"));
        }
        let peer_format = self.u16()?;
        let peer_release = self.text()?;
        if peer_format != FORMAT {
            return Err(Error::Version {
                peer_format,
                peer_release,
                own_format: FORMAT,
                own_release: RELEASE,
            });
        }
        Ok(())
    }

    fn record(&mut self) -> Result<Record> {
        Ok(Record {
            name: ProcessName {
                job: u64::from_le_bytes(self.array()?),
                rank: u32::from_le_bytes(self.array()?),
            },
            host: self.text()?,
            devices: self.u16()?,
            cookie: Cookie::from_bytes(self.array()?),
            addresses: (0..self.u16()?).map(|_| self.address()).collect::<Result<_>>()?,
        })
    }

    fn address(&mut self) -> Result<TransportAddress> {
        Ok(TransportAddress { transport: self.text()?, bytes: self.field()?.to_vec() })
    }

    fn text(&mut self) -> Result<String> {
        String::from_utf8(self.field()?.to_vec())
            .map_err(|_| Error::Malformed("a name in it is not UTF-8"))
    }

    fn field(&mut self) -> Result<&'a [u8]> {
        let len = usize::from(self.u16()?);
        self.rest.split_off(..len).ok_or(TRUNCATED)
    }

    fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(TRUNCATED)?;
        self.rest = rest;
        Ok(*array)
    }
}
