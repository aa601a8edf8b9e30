//! The troubles that users of MPI transports meet most. None may need a flag.

/// Makes each case a test through the Rust API and a test through Open MPI.
macro_rules! on_both_faces {
    ($($(#[$attribute:meta])* $case:ident),* $(,)?) => {$(
        mod $case {
            #[test]
            $(#[$attribute])*
            fn native() {
                super::$case(crate::face::Face::Native);
            }

            #[test]
            $(#[$attribute])*
            fn open_mpi() {
                super::$case(crate::face::Face::OpenMpi);
            }
        }
    )*};
}

mod absences;
mod containers;
mod deaths;
mod descriptors;
mod early_ends;
mod face;
mod limits;
mod neighbours;
mod overload;
mod programs;
mod scale;
mod stage;
mod verdicts;
