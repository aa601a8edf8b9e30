//! Compares bytelane with its peers.
