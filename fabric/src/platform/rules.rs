//! The rules in force on one host, and what they make of its provider.

use std::time::Duration;

use super::variables::{Environment, allows_only_simple};
use super::{Demands, WriteOrder};
use crate::{Error, Result};

/// An instance type's row of the platform table, as the user has amended it. The default is for a
/// host outside EC2.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rules {
    /// In lower case, such as `p5.48xlarge`.
    pub instance_type: Option<String>,
    /// What NCCL is told of the network. With zero it uses its own estimate.
    pub latency: Duration,
    /// How many times NCCL should see each device; 0 means just once.
    pub duplicate_connections: usize,
    /// Whether it is an error if EFA cannot reach device memory (GPUDirect RDMA).
    pub requires_gdr: bool,
    /// Whether it is an error if EFA would emulate writes.
    pub requires_native_writes: bool,
    /// NCCL's variables that suit the instance type, with their values.
    pub tuning: Vec<(&'static str, &'static str)>,
    /// Whether its accelerators are Neuron devices, to which no CUDA setting applies.
    pub is_neuron: bool,
}

impl Rules {
    /// How many times NCCL should see each device.
    pub fn copies(&self, has_gdr: bool) -> Result<usize> {
        if self.duplicate_connections > 0 && has_gdr {
            return Err(Error::Invalid(
                "duplicate connections are for NICs that cannot reach GPU memory, and these can; \
                 set BYTELANE_DUPLICATE_CONNECTIONS=0",
            ));
        }
        Ok(self.duplicate_connections.max(1))
    }

    /// What to ask of the first endpoint. `has_gdr` says whether `provider` reaches GPU memory.
    pub fn demands(&self, provider: &str, has_gdr: bool, user: &Environment) -> Result<Demands> {
        if provider != "efa" {
            return Ok(Demands::default());
        }
        if self.requires_gdr && !has_gdr {
            return Err(Error::NoRoute(
                "this instance type needs EFA to reach its accelerators' memory (GPUDirect RDMA), \
                 and it does not; use a libfabric that was built with CUDA, or set \
                 BYTELANE_REQUIRE_GDR=off to go through host memory"
                    .into(),
            ));
        }
        let write_order = match user.get("NCCL_PROTO") {
            _ if self.is_neuron || !has_gdr => WriteOrder::Unasked,
            Some(protocols) if allows_only_simple(protocols) => WriteOrder::Unasked,
            None if self.has_unreported_order() => WriteOrder::Assumed,
            _ => WriteOrder::Wanted,
        };
        Ok(Demands { native_writes: self.requires_native_writes, write_order })
    }

    fn has_unreported_order(&self) -> bool {
        self.requires_native_writes && self.instance_type.as_deref() == Some("p5en.48xlarge")
    }
}
