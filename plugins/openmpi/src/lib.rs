//! bytelane as an Open MPI BTL component.
