//! Names for a process's memory.

use zerocopy::little_endian::U64;

/// Names a region of a process's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub(crate) u64);

impl Key {
    /// All the memory of a process that has called
    /// [`expose_address_space`](crate::raw::Engine::expose_address_space).
    pub const ADDRESS_SPACE: Self = Self(0);

    /// Likewise, all of its device and managed memory. As a `local_key`, it marks memory as such.
    pub const GPU_ADDRESS_SPACE: Self = Self(Self::GPU_MARK);

    /// A registration's lowest two bits. An extent's key is even.
    pub(crate) const HOST_MARK: u64 = 1;
    pub(crate) const GPU_MARK: u64 = 3;

    /// Whether it stands for GPU memory, which the CPU must not touch.
    #[inline]
    pub fn is_gpu(self) -> bool {
        self.0 % 4 == Self::GPU_MARK
    }

    pub(crate) fn is_address_space(self) -> bool {
        matches!(self, Self::ADDRESS_SPACE | Self::GPU_ADDRESS_SPACE)
    }

    /// The key as a number, to send to a peer.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The reverse of [`to_bits`](Self::to_bits).
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The region that it lies in.
    pub key: Key,
    /// Its address, as the peer sees it.
    pub address: u64,
}

impl Remote {
    pub(crate) fn to_wire(self) -> [U64; 2] {
        [self.key.0.into(), self.address.into()]
    }

    pub(crate) fn from_wire([key, address]: [U64; 2]) -> Self {
        Self { key: Key(key.get()), address: address.get() }
    }

    /// The place `bytes` further on.
    pub fn offset(self, bytes: usize) -> Self {
        Self { address: self.address.wrapping_add(bytes as u64), ..self }
    }
}
