//! Reads what `BYTELANE_REPORT=1` makes a job print.

use crate::hosts::TwoHosts;
use crate::process::Outcome;

/// One line of the report: how a device of one rank reached a device of another, or of the same.
#[derive(Debug)]
#[non_exhaustive]
pub struct Route<'a> {
    /// The rank that printed the line.
    pub rank: usize,
    /// The rank that it reached.
    pub peer: usize,
    /// The peer's host.
    pub host: &'a str,
    /// `self`, `shm` or `fabric`.
    pub transport: &'a str,
    /// The rest of the line.
    pub details: &'a str,
}

impl<'a> Route<'a> {
    /// Lines about another job's processes have another form, and give `None`.
    fn parse(line: &'a str) -> Option<Self> {
        let leading_number = |text: &str| text.split(' ').next()?.parse().ok();
        let (rank, rest) = line.strip_prefix("bytelane: rank ")?.split_once(" -> rank ")?;
        let (peer, rest) = rest.split_once(" (")?;
        let (host, rest) = rest.split_once("): ")?;
        let (transport, details) = rest.split_once(", ")?;
        let (rank, peer) = (leading_number(rank)?, leading_number(peer)?);
        Some(Self { rank, peer, host, transport, details })
    }
}

impl Outcome {
    /// The routes that the job reported.
    pub fn routes(&self) -> Vec<Route<'_>> {
        self.stderr.lines().filter_map(Route::parse).collect()
    }

    /// Panics unless the job succeeded on [`TwoHosts`] and reported the fabric between them, and
    /// with more than two ranks, shared memory within them.
    #[track_caller]
    pub fn assert_spanned_hosts(&self, ranks: usize) -> &Self {
        let host_of = |rank| TwoHosts::NAMES[usize::from(rank >= ranks.div_ceil(2))];
        let mut routes = self.assert_success().routes();
        routes.retain(|route| route.rank != route.peer);
        for route in &routes {
            let host = host_of(route.peer);
            let transport = if host == host_of(route.rank) { "shm" } else { "fabric" };
            assert_eq!((route.host, route.transport), (host, transport), "{self}");
        }
        let used = |transport| routes.iter().any(|route| route.transport == transport);
        assert!(used("fabric") && used("shm") == (ranks > 2), "a transport is unused in {self}");
        self
    }
}
