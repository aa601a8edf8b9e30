//! What all the groups of an engine share, so that each costs little.

use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::Arc;

use antidote::Mutex;
use siphasher::sip128::{Hasher128, SipHasher13};
use zerocopy::IntoBytes;

use super::layout::Layout;
use super::site::Site;

/// So many groups can have slots at a time.
const MOST_WITH_SLOTS: usize = 64;

/// So many layouts are kept for later groups. Most groups are duplicates of a recent one.
const RECENT_LAYOUTS: usize = 8;

#[derive(Default)]
pub(crate) struct Commons {
    permits: Permit,
    /// By a hash of their ranks' sites.
    layouts: Mutex<VecDeque<(u128, Arc<Layout>)>>,
}

/// Lets a group have slots, until it is dropped.
#[derive(Clone, Default)]
pub(super) struct Permit(Arc<()>);

impl Commons {
    /// One that has no permit left.
    #[cfg(test)]
    pub(super) fn spent() -> Self {
        let commons = Self::default();
        std::iter::from_fn(|| commons.permit()).for_each(std::mem::forget);
        commons
    }

    pub(super) fn permit(&self) -> Option<Permit> {
        Some(self.permits.clone()).filter(|it| Arc::strong_count(&it.0) <= 1 + MOST_WITH_SLOTS)
    }

    /// `sites` is by rank.
    pub(super) fn layout(&self, rank: u32, sites: &[Site]) -> Arc<Layout> {
        let mut hasher = SipHasher13::new();
        (rank, sites.as_bytes()).hash(&mut hasher);
        let (key, mut layouts) = (hasher.finish128().as_u128(), self.layouts.lock());
        let known = layouts.iter().position(|it| it.0 == key).and_then(|it| layouts.remove(it));
        let layout = known.map_or_else(|| Arc::new(Layout::new(rank, sites)), |it| it.1);
        layouts.push_front((key, layout.clone()));
        layouts.truncate(RECENT_LAYOUTS);
        layout
    }
}
