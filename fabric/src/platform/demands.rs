//! What an EFA endpoint must do beyond being reliable. Other providers are asked nothing.

use crate::{Error, Result};

/// What each endpoint is asked for before it is enabled. The default asks nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Demands {
    /// It is an error if the provider would carry writes as messages.
    pub native_writes: bool,
    /// Whether each aligned 128 bytes of a write should land in order.
    pub write_order: WriteOrder,
}

/// How an endpoint comes by the order on which NCCL's LL and LL128 protocols rely.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteOrder {
    /// It does not.
    #[default]
    Unasked,
    /// It asks, and takes a refusal.
    Wanted,
    /// It asks, and a refusal is an error.
    Required,
    /// It has the order without asking. Such a NIC refuses only because it may write the same bytes
    /// twice, which NCCL tolerates.
    Assumed,
}

/// The options of an EFA endpoint that has yet to be enabled.
pub(crate) trait EfaOptions {
    /// False also if the library is too old to say.
    fn writes_natively(&self) -> Result<bool>;

    /// Asks for 128-byte order. False if the NIC or the library lacks it.
    fn order_writes(&self) -> Result<bool>;
}

impl Demands {
    /// Those on later endpoints, given whether the first ordered its writes. NCCL chooses its
    /// protocols once.
    #[must_use]
    pub fn after(self, first_had_order: bool) -> Self {
        let write_order = match self.write_order {
            _ if !first_had_order => WriteOrder::Unasked,
            WriteOrder::Wanted => WriteOrder::Required,
            settled => settled,
        };
        Self { write_order, ..self }
    }

    /// Makes them of an endpoint, and returns whether it orders its writes.
    pub(crate) fn negotiate(self, provider: &str, endpoint: &impl EfaOptions) -> Result<bool> {
        if provider != "efa" || self == Self::default() {
            return Ok(false);
        }
        let is_native = endpoint.writes_natively()?;
        if self.native_writes && !is_native {
            return Err(Error::NoRoute(
                "this instance type needs EFA's own RDMA writes, and the provider would emulate \
                 them; use libfabric 1.18 or later with a current EFA driver and unset \
                 FI_EFA_USE_DEVICE_RDMA, or set BYTELANE_REQUIRE_NATIVE_WRITES=off"
                    .into(),
            ));
        }
        // An emulated write ends in a copy, whatever the NIC promises.
        let has_order = is_native
            && match self.write_order {
                WriteOrder::Unasked => false,
                WriteOrder::Wanted | WriteOrder::Required => endpoint.order_writes()?,
                WriteOrder::Assumed => true,
            };
        if !has_order && self.write_order == WriteOrder::Required {
            return Err(Error::NoRoute(
                "this NIC cannot deliver 128 bytes in order, which the first could and NCCL now \
                 relies on; set NCCL_PROTO=simple"
                    .into(),
            ));
        }
        Ok(has_order)
    }
}
