//! The examples' functions, as a user of rsmpi would write them.

use mpi::Count;
use mpi::collective::SystemOperation;
use mpi::datatype::{Partition, PartitionMut};
use mpi::request::{self, WaitGuard};
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

use crate::graph::{Graph, UNREACHED};
use crate::grid::{COLUMNS, Row, combine, dot, laplacian};
use crate::keys::{cut, sample};

fn offsets(counts: &[Count]) -> Vec<Count> {
    counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))).collect()
}

pub fn sum<T: Equivalence + Default>(comm: &SimpleCommunicator, value: T) -> T {
    let mut sum = T::default();
    comm.all_reduce_into(&value, &mut sum, SystemOperation::sum());
    sum
}

pub fn sort(comm: &SimpleCommunicator, mut keys: Vec<u64>) -> Vec<u64> {
    keys.sort_unstable();
    let (own, mut counts) = (sample(&keys, 64), vec![0; comm.size() as usize]);
    comm.all_gather_into(&(own.len() as Count), &mut counts);
    let mut samples = vec![0; counts.iter().sum::<Count>() as usize];
    let mut room = PartitionMut::new(&mut samples, &counts[..], offsets(&counts));
    comm.all_gather_varcount_into(&own, &mut room);
    samples.sort_unstable();
    let parts = cut(&keys, &samples, comm.size() as usize);
    let sent = Vec::from_iter(parts.iter().map(|part| part.len() as Count));
    comm.all_to_all_into(&sent, &mut counts);
    let mut mine = vec![0; counts.iter().sum::<Count>() as usize];
    let mut room = PartitionMut::new(&mut mine, &counts[..], offsets(&counts));
    comm.all_to_all_varcount_into(&Partition::new(&keys, &sent[..], offsets(&sent)), &mut room);
    mine.sort();
    mine
}

pub fn search(comm: &SimpleCommunicator, graph: Graph) -> Vec<u32> {
    let (rank, size) = (comm.rank() as u32, comm.size() as u32);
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
        let sent = Vec::from_iter(next.iter().map(|part| part.len() as Count));
        let (next, mut counts) = (next.concat(), vec![0; size as usize]);
        comm.all_to_all_into(&sent, &mut counts);
        frontier = vec![0; counts.iter().sum::<Count>() as usize];
        let mut room = PartitionMut::new(&mut frontier, &counts[..], offsets(&counts));
        comm.all_to_all_varcount_into(&Partition::new(&next, &sent[..], offsets(&sent)), &mut room);
        if sum(comm, frontier.len()) == 0 {
            break;
        }
    }
    distances
}

pub fn solve(comm: &SimpleCommunicator, b: &[Row]) -> Vec<Row> {
    let (mut x, mut r, mut p) = (vec![[0.0; COLUMNS]; b.len()], b.to_vec(), b.to_vec());
    let mut squares = sum(comm, dot(&r, &r));
    while squares > 1e-20 {
        let q = multiply(comm, &p);
        let step = squares / sum(comm, dot(&p, &q));
        combine(step, &p, 1.0, &mut x);
        combine(-step, &q, 1.0, &mut r);
        let former = std::mem::replace(&mut squares, sum(comm, dot(&r, &r)));
        combine(1.0, &r, squares / former, &mut p);
    }
    x
}

fn multiply(comm: &SimpleCommunicator, x: &[Row]) -> Vec<Row> {
    let (rank, mut halos) = (comm.rank(), [[0.0; COLUMNS]; 2]);
    let neighbours = [rank - 1, rank + 1].map(|it| (0..comm.size()).contains(&it).then_some(it));
    request::scope(|scope| {
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        for ((other, edge), halo) in neighbours.iter().zip([&x[0], &x[x.len() - 1]]).zip(&mut halos)
        {
            let Some(other) = other.map(|rank| comm.process_at_rank(rank)) else { continue };
            sends.push(WaitGuard::from(other.immediate_send(scope, &edge[..])));
            receives.push(WaitGuard::from(other.immediate_receive_into(scope, &mut halo[..])));
        }
    });
    laplacian(&halos[0], x, &halos[1])
}
