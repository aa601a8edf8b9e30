//! PCI addresses.

use std::fmt;
use std::str::FromStr;

use crate::file::excerpt;
use crate::{Error, Result};

/// The address of a PCI function, written as `0000:4f:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    pub(crate) domain: u32,
    pub(crate) bus: u8,
    pub(crate) device: u8,
    pub(crate) function: u8,
}

impl PciAddress {
    pub(crate) fn on_bus(self) -> Bus {
        Bus { domain: self.domain, number: self.bus }
    }
}

/// The domain may be left out, as `lspci` does.
impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (rest, function) = text.trim().split_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
            let byte = |digits| u8::from_str_radix(digits, 16).ok();
            Some(Self {
                domain: u32::from_str_radix(domain, 16).ok()?,
                bus: byte(bus)?,
                device: byte(device).filter(|&device| device < 32)?,
                function: byte(function).filter(|&function| function < 8)?,
            })
        };
        parse().ok_or_else(|| {
            Error::Invalid(format!("{} is no PCI address such as 0000:4f:00.0", excerpt(text)))
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}:{:02x}.{:x}", self.on_bus(), self.device, self.function))
    }
}

/// A PCI bus, written as `0000:4f`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bus {
    pub(crate) domain: u32,
    pub(crate) number: u8,
}

impl fmt::Display for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}", self.domain, self.number)
    }
}
