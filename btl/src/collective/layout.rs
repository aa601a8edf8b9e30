//! How a group's ranks lie on hosts and within them, and this rank's place in the tree that follows that.
//!
//! The ranks are sorted so that those who share hardware are neighbours. A rank's *position* is its
//! place in that order, so every subtree is a range of positions. The first of them is its *leader*.

use std::collections::HashMap;
use std::ops::Range;

use super::site::Site;

/// The most children that a subtree has within a host. A rank can wait for so many cache lines at once.
pub(super) const RADIX: usize = 8;

// The depths of a `Site`'s path.
const HOST: usize = 0;
const NUMA: usize = 2;
const RANK: usize = 4;

/// What holds a rank at each depth, named by its lowest rank, so that only the sharing matters.
type Path = [u32; RANK + 1];

/// A subtree that holds this rank, and its children.
pub(super) struct Level {
    /// The first position of each child, and then the end of the last.
    bounds: Vec<u32>,
    /// The rank that leads each child.
    pub(super) leaders: Vec<u32>,
    /// The child that holds this rank.
    pub(super) own: usize,
}

impl Level {
    pub(super) fn span(&self) -> Range<u32> {
        self.bounds[0]..self.bounds[self.leaders.len()]
    }

    pub(super) fn child(&self, index: usize) -> Range<u32> {
        self.bounds[index]..self.bounds[index + 1]
    }

    /// The leader and the positions of each child but this rank's.
    pub(super) fn others(&self) -> impl Iterator<Item = (u32, Range<u32>)> + Clone {
        let others = (0..self.leaders.len()).filter(|&index| index != self.own);
        others.map(|index| (self.leaders[index], self.child(index)))
    }
}

/// This rank's part in some levels, when each subtree that holds the root is led by that.
pub(super) struct Role<'a> {
    /// The levels that it leads, innermost first.
    pub(super) led: &'a [Level],
    /// The positions below it, and its own.
    pub(super) subtree: Range<u32>,
    /// Its parent's rank and subtree.
    pub(super) parent: Option<(u32, Range<u32>)>,
}

impl Role<'_> {
    /// Their ranks and subtrees, the furthest first.
    pub(super) fn children(&self) -> impl Iterator<Item = (u32, Range<u32>)> + Clone {
        self.led.iter().rev().flat_map(Level::others)
    }
}

pub(super) struct Layout {
    /// By position, and the reverse. Both are empty if each rank is at its own number.
    ranks: Vec<u32>,
    positions: Vec<u32>,
    pub(super) position: u32,
    /// Innermost first. Those above a host have two children, each with half of the hosts.
    levels: Vec<Level>,
    levels_in_host: usize,
    pub(super) hosts: Partition,
    /// The ranks that share memory most closely: a NUMA node's, or all of a small host's.
    pub(super) domains: Partition,
    /// The ranks of this host, ascending.
    pub(super) neighbours: Vec<u32>,
}

/// Cuts all positions into ranges.
pub(super) struct Partition {
    bounds: Vec<u32>,
    /// The range that holds this rank.
    pub(super) own: usize,
}

impl Partition {
    fn new(bounds: Vec<u32>, position: u32) -> Self {
        Self { own: bounds.partition_point(|&bound| bound <= position) - 1, bounds }
    }

    #[inline(always)]
    pub(super) fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    pub(super) fn span(&self, index: usize) -> Range<u32> {
        self.bounds[index]..self.bounds[index + 1]
    }

    pub(super) fn spans(&self) -> impl Iterator<Item = Range<u32>> + Clone {
        self.bounds.windows(2).map(|pair| pair[0]..pair[1])
    }

    /// The range that holds a position, or starts at it.
    pub(super) fn index_of(&self, position: u32) -> usize {
        self.bounds.partition_point(|&bound| bound <= position) - 1
    }
}

impl Layout {
    /// `sites` is by rank. If they are all alike, the ranks stay in order.
    pub(super) fn new(rank: u32, sites: &[Site]) -> Self {
        let mut names = HashMap::new();
        let paths = (0..).zip(sites).map(|(rank, site)| {
            let mut path = [rank; RANK + 1];
            for (depth, part) in site.path().into_iter().enumerate() {
                let outer = depth.checked_sub(1).map(|outer| path[outer]);
                path[depth] = *names.entry((depth, outer, part)).or_insert(rank);
            }
            path
        });
        let mut paths = Vec::from_iter(paths);
        paths.sort_unstable();
        let ranks = Vec::from_iter(paths.iter().map(|path| path[RANK]));
        Self::of_paths(rank, if ranks.is_sorted() { Vec::new() } else { ranks }, &paths)
    }

    /// `paths` is by position.
    fn of_paths(rank: u32, ranks: Vec<u32>, paths: &[Path]) -> Self {
        let mut positions = vec![0; ranks.len()];
        (0..).zip(&ranks).for_each(|(position, &rank)| positions[rank as usize] = position);
        let position = positions.get(rank as usize).copied().unwrap_or(rank);
        let rank_at = |position: u32| paths[position as usize][RANK];
        let bounds = |span, depth| bounds(paths, span, depth);
        let mut levels = Vec::new();
        let mut descend = |cut: &[u32], radix| {
            let Partition { bounds, own } = Partition::new(balance(cut, radix), position);
            let leaders = bounds[..bounds.len() - 1].iter().copied().map(rank_at).collect();
            let child = bounds[own]..bounds[own + 1];
            levels.push(Level { leaders, bounds, own });
            child
        };

        let hosts = Partition::new(bounds(0..paths.len() as u32, HOST), position);
        let (mut span, mut levels_in_host) = (0..paths.len() as u32, 0);
        while span != hosts.span(hosts.own) {
            span = descend(&bounds(span, HOST), 2);
        }
        let mut neighbours = Vec::from_iter(span.clone().map(rank_at));
        neighbours.sort_unstable();
        while span.len() > 1 {
            let (mut cut, largest) = (vec![span.start], RADIX.pow((span.len() - 1).ilog(RADIX)));
            pack(paths, (span, HOST + 1), largest, &mut cut);
            span = descend(&cut, RADIX);
            levels_in_host += 1;
        }
        levels.reverse();

        let domains = hosts.spans().flat_map(|host| {
            let mut cut = bounds(host.clone(), if host.len() > RADIX { NUMA } else { HOST });
            cut.pop();
            cut
        });
        let domains = Partition::new(domains.chain([paths.len() as u32]).collect(), position);
        Self { ranks, positions, position, levels, levels_in_host, hosts, domains, neighbours }
    }

    #[inline(always)]
    pub(super) fn rank_at(&self, position: u32) -> u32 {
        self.ranks.get(position as usize).copied().unwrap_or(position)
    }

    #[inline(always)]
    pub(super) fn position_of(&self, rank: u32) -> u32 {
        self.positions.get(rank as usize).copied().unwrap_or(rank)
    }

    #[inline(always)]
    pub(super) fn is_in_rank_order(&self) -> bool {
        self.ranks.is_empty()
    }

    #[inline(always)]
    pub(super) fn is_one_host(&self) -> bool {
        self.hosts.count() == 1
    }

    /// Whether all ranks are on one host, and are few enough for each to wait for all.
    #[inline(always)]
    pub(super) fn is_flat(&self) -> bool {
        self.is_one_host() && self.neighbours.len() <= RADIX
    }

    pub(super) fn levels(&self) -> &[Level] {
        &self.levels
    }

    pub(super) fn levels_in_host(&self) -> &[Level] {
        &self.levels[..self.levels_in_host]
    }

    pub(super) fn levels_above_host(&self) -> &[Level] {
        &self.levels[self.levels_in_host..]
    }

    /// `levels` are the innermost ones, and `root` is a position.
    #[inline]
    pub(super) fn role<'a>(&self, levels: &'a [Level], root: Option<u32>) -> Role<'a> {
        let leader =
            |it: &Level| root.filter(|root| it.span().contains(root)).unwrap_or(it.bounds[0]);
        let (led, above) =
            levels.split_at(levels.iter().take_while(|it| leader(it) == self.position).count());
        let parent = above.first().map(|first| {
            let last = above.iter().take_while(|it| leader(it) == leader(first)).last();
            (self.rank_at(leader(first)), last.unwrap_or(first).span())
        });
        Role {
            led,
            subtree: led.last().map_or(self.position..self.position + 1, Level::span),
            parent,
        }
    }
}

/// Cuts `span` wherever the paths differ at `depth`.
fn bounds(paths: &[Path], span: Range<u32>, depth: usize) -> Vec<u32> {
    let differs = |&it: &u32| paths[it as usize][depth] != paths[it as usize - 1][depth];
    let inner = (span.start + 1..span.end).filter(differs);
    [span.start].into_iter().chain(inner).chain([span.end]).collect()
}

/// Continues `cut` through a span, in ranges of at most `largest`. Small parts of the hardware join their
/// neighbours, so that the tree is no deeper than its ranks need, and only large ones are divided.
fn pack(paths: &[Path], (span, depth): (Range<u32>, usize), largest: usize, cut: &mut Vec<u32>) {
    let mut may_grow = false;
    for part in bounds(paths, span, depth).windows(2).map(|pair| pair[0]..pair[1]) {
        match cut.as_mut_slice() {
            _ if part.len() > largest => pack(paths, (part.clone(), depth + 1), largest, cut),
            [.., start, end] if may_grow && (*start..part.end).len() <= largest => *end = part.end,
            _ => cut.push(part.end),
        }
        may_grow = part.len() <= largest;
    }
}

/// Joins the ranges of a cut evenly into at most `radix`, and into as few as keep the tree as shallow.
fn balance(cut: &[u32], radix: usize) -> Vec<u32> {
    let ranges = cut.len() - 1;
    let children = ranges.div_ceil(radix.pow((ranges - 1).ilog(radix)));
    (0..=children).map(|child| cut[child * ranges / children]).collect()
}
