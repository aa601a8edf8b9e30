//! The node's topology, as bytelane needs it.
