//! Which transport a job runs on.

use std::env;

/// A byte-transfer layer of Open MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Btl {
    /// The component built from this source tree.
    Bytelane,
    /// Open MPI's own shared-memory transport.
    Vader,
    /// Open MPI's own transport between hosts.
    Tcp,
}

impl Btl {
    /// The one that `TEST_BTL` names; bytelane by default.
    pub fn under_test() -> Self {
        match env::var("TEST_BTL").as_deref() {
            Ok("bytelane") | Err(_) => Self::Bytelane,
            Ok("vader") => Self::Vader,
            Ok(other) => panic!("TEST_BTL is `{other}`; set it to `bytelane` or `vader`"),
        }
    }

    /// The PML that runs with it. For bytelane that is its own, unless `TEST_PML` says `ob1`.
    pub fn pml(self) -> &'static str {
        match (self, env::var("TEST_PML").as_deref()) {
            (Self::Bytelane, Ok("bytelane") | Err(_)) => "bytelane",
            (Self::Vader | Self::Tcp, _) | (_, Ok("ob1")) => "ob1",
            (_, Ok(other)) => panic!("TEST_PML is `{other}`; set it to `bytelane` or `ob1`"),
        }
    }

    /// Its name in `--mca btl`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bytelane => "bytelane",
            Self::Vader => "vader",
            Self::Tcp => "tcp",
        }
    }

    /// The environment variable, and its value, that keep it from using CMA, if it does.
    pub(crate) fn setting_without_cma(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Bytelane => Some(("BYTELANE_SINGLE_COPY", "off")),
            Self::Vader => Some(("OMPI_MCA_btl_vader_single_copy_mechanism", "none")),
            Self::Tcp => None,
        }
    }
}
