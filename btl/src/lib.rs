//! A byte-transfer layer for the ranks of a parallel job.
