//! What a collective needs of the engine. Ranks are those of its group.

use super::bytes::Bytes;
use super::site::Site;
use crate::matching::Transfer;
use crate::{Error, Result};

/// What a receive has got. Its buffer holds as much as fits.
#[derive(Clone, Copy, Default)]
pub(crate) struct Arrived {
    pub(crate) len: usize,
    pub(crate) signature: u32,
}

/// One rank's messages to another are received in order. No method blocks.
pub(crate) trait Messages {
    /// Where this rank runs.
    fn site(&self) -> Site;

    /// Nothing if it has ended already.
    fn send(&self, to: u32, bytes: Bytes, signature: u32) -> Result<Option<Transfer>>;

    fn receive(&self, from: u32, bytes: Bytes) -> Result<Transfer>;

    /// Makes progress, and says how the transfer has ended, if it has. It is then forgotten.
    fn test(&self, transfer: Transfer) -> Option<Result<Arrived>>;

    /// Has a transfer end without a further call of its peer's. It must still be tested.
    fn cancel(&self, transfer: Transfer);

    /// Fails if `awaited` has gone, or some rank has [given up](Self::give_up).
    fn check(&self, awaited: u32) -> Result<()>;

    /// The call has begun to wait for this rank.
    fn note_wait(&self, _awaited: u32) {}

    /// Tells every other rank, unless one of them has told this.
    fn give_up(&self, why: &Error);

    /// Whether the caller will sleep until it is [woken](Self::wake), or a message comes.
    fn is_about_to_sleep(&self) -> bool;

    /// Keeps the caller awake, since the call is getting on without messages.
    fn note_activity(&self) {}

    fn wake(&self, rank: u32);
}
