//! The ways in which a job can lose cross-memory attach (CMA), the kernel's single copy.

/// Whether, and how, a job is kept from using CMA.
#[derive(Clone, Copy, Debug)]
pub enum Cma {
    /// Nothing stands in its way.
    Allowed,
    /// The BTL's own setting turns it off.
    SwitchedOff,
    /// A seccomp filter denies it from before `MPI_Init`. For programs in `tests/programs` only.
    Denied(Ranks),
    /// The filter appears once the ranks have talked. For programs that mark such a point only.
    DeniedMidway(Ranks),
}

/// Whom a seccomp filter applies to.
#[derive(Clone, Copy, Debug)]
pub enum Ranks {
    /// Every rank.
    All,
    /// One rank, whose peers can still reach into its memory.
    Only(usize),
}

impl Ranks {
    /// As `programs/cma.h` reads it.
    pub(crate) fn to_setting(self) -> String {
        match self {
            Self::All => "all".into(),
            Self::Only(rank) => rank.to_string(),
        }
    }
}
