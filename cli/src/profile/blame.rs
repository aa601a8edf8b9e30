//! Estimates which ranks a job's waiting is due to.
//!
//! A rank that is waited for may be waiting itself, as most are in a ring or a collective's tree. It
//! passes the blame on to those that it waited for, and keeps only what its own waiting cannot explain.

use bytelane_status::Profile;

/// Bounds the time for jobs in which all wait for all. Their chains are short.
const MOST_STEPS: usize = 100_000_000;

/// Otherwise chance differences would use up the blame along a long chain.
const SLACK: f64 = 1.25;

/// By rank, seconds of other ranks' time. Ranks that wait equally for each other cause none.
pub fn caused(ranks: &[Profile], size: usize) -> Vec<f64> {
    let [mut blamed, mut longest, mut kept] = [(); 3].map(|()| vec![0.0; size]);
    for (&rank, &seconds) in ranks.iter().flat_map(|it| &it.waited_for) {
        blamed[rank as usize] += seconds;
        longest[rank as usize] = seconds.max(longest[rank as usize]);
    }
    let mut own_share = vec![1.0; size];
    for rank in ranks {
        let at = rank.identity.rank as usize;
        own_share[at] = 1.0 - (rank.waiting() * SLACK / longest[at]).min(1.0);
    }
    let waits = ranks.iter().map(|it| it.waited_for.len()).sum::<usize>();
    for _ in 0..ranks.len().min(MOST_STEPS / (waits + size)).max(1) {
        (0..size).for_each(|at| kept[at] += blamed[at] * own_share[at]);
        let mut next = vec![0.0; size];
        for rank in ranks {
            let (at, waiting) = (rank.identity.rank as usize, rank.waiting());
            let passed_on = blamed[at] * (1.0 - own_share[at]);
            for (&other, seconds) in rank.waited_for.iter().filter(|_| waiting > 0.0) {
                next[other as usize] += passed_on * seconds / waiting;
            }
        }
        blamed = next;
    }
    kept
}

#[cfg(test)]
mod tests {
    use bytelane_status::Identity;

    use super::*;

    /// Each rank waits so long for the one before.
    fn in_ring(seconds: &[f64]) -> Vec<f64> {
        let size = seconds.len() as u32;
        let profile = |(rank, &seconds)| Profile {
            identity: Identity { rank, size, ..Identity::default() },
            waited_for: [((rank + size - 1) % size, seconds)].into(),
            waited_in: vec![("receive".into(), None, seconds)],
            ..Profile::default()
        };
        caused(&Vec::from_iter((0..).zip(seconds).map(profile)), seconds.len())
    }

    #[test]
    fn a_chain_of_waits_is_due_to_its_start() {
        assert_eq!(in_ring(&[3.75, 4.25, 0.0, 4.25, 3.75]), [0.0, 0.0, 16.0, 0.0, 0.0]);
        assert_eq!(in_ring(&[4.0; 5]), [0.0; 5]);
    }
}
