use bytelane::comm::Sum;
use bytelane::{Comm, Result};

use super::graph::{Graph, UNREACHED};

/// The distance from vertex 0 to each of this rank's, which are dealt round the ranks like cards.
pub fn search(comm: &Comm, graph: Graph) -> Result<Vec<u32>> {
    let (rank, size) = (comm.rank(), comm.size());
    let mut distances = vec![UNREACHED; (rank..graph.vertices()).step_by(size as usize).len()];
    let mut frontier = Vec::from_iter((rank == 0).then_some(0));
    for distance in 0.. {
        let mut next = vec![Vec::new(); size as usize];
        for vertex in frontier {
            let known = &mut distances[(vertex / size) as usize];
            if *known == UNREACHED {
                *known = distance;
                graph.neighbours(vertex).for_each(|to| next[(to % size) as usize].push(to));
            }
        }
        frontier = comm.all_to_all(&next)?.into_vec();
        if comm.all_reduce(frontier.len(), Sum)? == 0 {
            break;
        }
    }
    Ok(distances)
}
