//! A graph that every rank can work out, so that none has to read it.

/// A torus of `side` by `side` vertices, of which one in 64 also leads somewhere far.
#[derive(Clone, Copy)]
pub struct Graph {
    pub side: u32,
}

pub const UNREACHED: u32 = u32::MAX;

impl Graph {
    pub fn vertices(self) -> u32 {
        self.side * self.side
    }

    pub fn neighbours(self, vertex: u32) -> impl Iterator<Item = u32> {
        let (side, all) = (self.side, self.vertices());
        let far = vertex.is_multiple_of(64).then(|| vertex.wrapping_mul(2_654_435_761) % all);
        [1, all - 1, side, all - side].map(|step| (vertex + step) % all).into_iter().chain(far)
    }
}
