//! Stops inviting a peer that does not come, as when both ends are fetching at once. Each chunk of a
//! shared copy is a system call, and one would do for the whole.

/// At least one copy in this many is offered for sharing.
const RAREST_INVITATION: u8 = 32;

#[derive(Default)]
pub(super) struct CopyBackoff {
    /// How many copies are still to be made alone, and how many after the next vain invitation.
    left: u8,
    next: u8,
}

impl CopyBackoff {
    pub(super) fn keeps_next_copy(&mut self) -> bool {
        self.left.checked_sub(1).inspect(|&left| self.left = left).is_some()
    }

    pub(super) fn note_invitation(&mut self, was_taken_up: bool) {
        *self = match was_taken_up {
            true => Self::default(),
            false => Self { left: self.next, next: (2 * self.next + 1).min(RAREST_INVITATION - 1) },
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invitations_grow_rare_until_one_is_taken_up() {
        let mut copy_backoff = CopyBackoff::default();
        let alone_after =
            [false, false, false, false, false, false, false, true, false].map(|came| {
                copy_backoff.note_invitation(came);
                (0..).take_while(|_| copy_backoff.keeps_next_copy()).count()
            });
        assert_eq!(alone_after, [0, 1, 3, 7, 15, 31, 31, 0, 0]);
    }
}
