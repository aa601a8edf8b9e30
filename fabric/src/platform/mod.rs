//! What NCCL needs decided on EC2 and EFA. Every decision is a pure function of the facts given.

mod demands;
mod grouping;
mod rules;
#[cfg(test)]
mod tests;
mod topology_file;
mod variables;

pub(crate) use demands::EfaOptions;
pub use demands::{Demands, WriteOrder};
pub use grouping::{Attachment, Place, group};
pub use rules::Rules;
pub use topology_file::{PciFunction, topology_file};
pub use variables::{Changes, Environment, Findings, process_environment};
