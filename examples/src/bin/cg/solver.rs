use bytelane::comm::Sum;
use bytelane::{Comm, Result, Tag};

use super::grid::{COLUMNS, Row, combine, dot, laplacian};

const HALO: Tag = Tag::new(0);

/// Solves `A x = b` by conjugate gradients, where `A` is the Laplacian.
pub fn solve(comm: &Comm, b: &[Row]) -> Result<Vec<Row>> {
    let (mut x, mut r, mut p) = (vec![[0.0; COLUMNS]; b.len()], b.to_vec(), b.to_vec());
    let mut squares = comm.all_reduce(dot(&r, &r), Sum)?;
    while squares > 1e-20 {
        let q = multiply(comm, &p)?;
        let step = squares / comm.all_reduce(dot(&p, &q), Sum)?;
        combine(step, &p, 1.0, &mut x);
        combine(-step, &q, 1.0, &mut r);
        let former = std::mem::replace(&mut squares, comm.all_reduce(dot(&r, &r), Sum)?);
        combine(1.0, &r, squares / former, &mut p);
    }
    Ok(x)
}

/// `A x`, for which each rank needs a row from either neighbour.
pub fn multiply(comm: &Comm, x: &[Row]) -> Result<Vec<Row>> {
    let (rank, mut halos) = (comm.rank(), [[0.0; COLUMNS]; 2]);
    let neighbours = [rank.checked_sub(1), Some(rank + 1).filter(|&next| next < comm.size())];
    comm.scope(|scope| {
        for ((other, edge), halo) in neighbours.iter().zip([&x[0], &x[x.len() - 1]]).zip(&mut halos)
        {
            let Some(other) = *other else { continue };
            scope.swap(other, HALO, edge, halo)?;
        }
        Ok(())
    })?;
    Ok(laplacian(&halos[0], x, &halos[1]))
}
