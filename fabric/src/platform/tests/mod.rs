mod devices;
mod endpoints;
mod variables;

use super::Environment;

/// From words such as `NCCL_PROTO=simple`.
fn environment(assignments: &str) -> Environment {
    let pairs = assignments.split_whitespace().map(|word| word.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}
