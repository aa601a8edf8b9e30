//! A breadth-first search of a graph whose vertices are spread over the ranks.
//!
//! `mpirun -n 4 target/debug/bfs`

mod graph;
mod search;

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use bytelane::comm::Max;

use crate::graph::{Graph, UNREACHED};

const GRAPH: Graph = Graph { side: 300 };

fn main() -> Result<()> {
    bytelane::run(|world| {
        let distances = search::search(world, GRAPH)?;

        let serial = search_alone(GRAPH).into_iter().skip(world.rank() as usize);
        ensure!(serial.step_by(world.size() as usize).eq(distances.clone()), "a distance is wrong");
        let depth = world.all_reduce(distances.into_iter().max().unwrap_or(0), Max)?;
        println!("rank {} equals the serial search, to depth {depth}", world.rank());
        Ok(())
    })
}

fn search_alone(graph: Graph) -> Vec<u32> {
    let mut distances = vec![UNREACHED; graph.vertices() as usize];
    let mut queue = VecDeque::from([(0, 0)]);
    while let Some((vertex, distance)) = queue.pop_front() {
        if distances[vertex as usize] == UNREACHED {
            distances[vertex as usize] = distance;
            queue.extend(graph.neighbours(vertex).map(|to| (to, distance + 1)));
        }
    }
    distances
}
