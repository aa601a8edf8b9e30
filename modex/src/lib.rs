//! Who is in a job, and how its ranks exchange addresses.
