//! Which ranks share a node, from the key `PMI_process_mapping`.
//!
//! Its value is `(vector,(first node,node count,ranks per node),...)`. The blocks deal out ranks
//! in order, and repeat until all are placed.

use std::iter;

pub(super) const KEY: &str = "PMI_process_mapping";

/// How many of a job's `size` ranks are on the node of `rank`. `None` for a malformed mapping.
pub(super) fn local_size(mapping: &str, rank: u32, size: u32) -> Option<u32> {
    let blocks = mapping.strip_prefix("(vector,(")?.strip_suffix("))")?;
    let blocks: Vec<_> = blocks.split("),(").map(nodes_of).collect::<Option<_>>()?;
    let nodes = blocks.into_iter().flatten().cycle().take(size as usize);
    let own_node = nodes.clone().nth(rank as usize)?;
    Some(nodes.filter(|&node| node == own_node).count() as u32)
}

/// The node of each rank that one block places.
fn nodes_of(block: &str) -> Option<impl Iterator<Item = u32> + Clone + use<>> {
    let numbers = block.split(',').map(|number| number.parse().ok());
    let [first, count, ranks @ (1..)] = numbers.collect::<Option<Vec<u32>>>()?[..] else {
        return None;
    };
    let nodes = first..first.checked_add(count)?;
    Some(nodes.flat_map(move |node| iter::repeat_n(node, ranks as usize)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn local_sizes(mapping: &str, size: u32) -> Option<Vec<u32>> {
        (0..size).map(|r| local_size(mapping, r, size)).collect()
    }

    #[test]
    fn blocks_place_ranks_in_order() {
        let sizes = local_sizes("(vector,(0,2,2),(2,1,1))", 5);
        assert_eq!(sizes.unwrap(), [2, 2, 2, 2, 1]);
    }

    #[test]
    fn blocks_repeat_and_stop_at_the_last_rank() {
        assert_eq!(local_sizes("(vector,(0,1,1))", 3).unwrap(), [3, 3, 3]);
        assert_eq!(local_sizes("(vector,(0,2,1))", 3).unwrap(), [2, 1, 2]);
        assert_eq!(local_sizes("(vector,(0,2,8))", 2).unwrap(), [2, 2]);
    }

    #[test]
    fn a_malformed_mapping_is_refused() {
        for mapping in [
            "",
            "(vector,())",
            "(vector,(0,1))",
            "(vector,(0,0,1))",
            "(vector,(0,4294967295,0))",
            "(vector,(4294967295,2,1))",
            "(vector,(0,1,x))",
        ] {
            assert_eq!(local_size(mapping, 0, 2), None, "{mapping}");
        }
    }

    #[test]
    fn a_fuzzed_mapping_is_refused_or_divides_the_job() {
        let samples = ["(vector,(0,2,2),(2,1,1))", "(vector,(0,1,1))"];
        bytelane_tests::fuzz_text(20_000, &samples, |mapping| {
            let sizes = local_sizes(mapping, 7).unwrap_or_default();
            for &size in &sizes {
                let ranks = sizes.iter().filter(|&&other| other == size).count() as u32;
                assert!(ranks.is_multiple_of(size), "{sizes:?}");
            }
        });
    }
}
