//! How the service thread notices that neighbours have gone: it looks for their sockets.
//!
//! A socket closes only when its process's last thread has ended, and stays open while that is
//! stopped. No neighbour depends on another to be noticed.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::{FEW, Neighbour, Node};

const AMONG_FEW: Duration = Duration::from_millis(125);
const AMONG_MANY: Duration = Duration::from_secs(1);

/// A neighbour that no device uses is looked for at one look in so many, for its memory's sake.
const UNUSED_SHARE: usize = 16;

#[derive(Default)]
pub(crate) struct Monitor {
    /// None until there is a neighbour.
    next_look: Option<Instant>,
    looks: usize,
    /// Kept for its room, since the steady state does not allocate.
    due: Vec<Arc<Neighbour>>,
}

impl Monitor {
    pub(crate) fn next_look(&self) -> Option<Instant> {
        self.next_look
    }

    /// Looks if it is time. True if the devices must review their links.
    pub(crate) fn keep_time(&mut self, node: &Node) -> bool {
        node.has_neighbours.get().is_some()
            && self.next_look.is_none_or(|at| at <= Instant::now())
            && self.look(node)
    }

    /// Likewise, but now.
    pub(crate) fn look(&mut self, node: &Node) -> bool {
        self.looks += 1;
        self.due.extend(node.neighbours.lock().values().cloned());
        let period = if self.due.len() <= FEW { AMONG_FEW } else { AMONG_MANY };
        let mut has_news = node.own_arena.as_ref().is_some_and(|it| it.has_news());
        for (position, neighbour) in self.due.drain(..).enumerate() {
            if !neighbour.is_linked() && !(position + self.looks).is_multiple_of(UNUSED_SHARE) {
                continue;
            }
            if node.is_gone(&neighbour) {
                node.neighbours.lock().remove(&neighbour.contact);
                has_news = true;
            } else {
                let memory = neighbour.memory();
                has_news |=
                    memory.is_some_and(|it| it.arena.as_ref().is_some_and(|it| it.has_news()));
            }
        }
        self.next_look = Some(next_multiple_of(period));
        has_news
    }
}

/// By the time of day, so that all ranks are interrupted at once, and a step of theirs that waits for
/// the slowest is held up once.
fn next_multiple_of(period: Duration) -> Instant {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Instant::now() + period - Duration::from_nanos((time.as_nanos() % period.as_nanos()) as u64)
}
