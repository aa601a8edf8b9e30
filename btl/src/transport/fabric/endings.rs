//! How links end: by goodbyes, or by a loss.
//!
//! Each end says goodbye last and closes only after hearing the other's, so no socket is reset with
//! data in it. A peer that is lost may still be running, and would wait for ever, so it is rejected.

use std::fmt::Display;

use zerocopy::IntoBytes;

use super::link::{LinkId, Phase};
use super::mailbox::Mail;
use super::port::Port;
use super::wire::Note;
use crate::Error;

impl Port {
    pub(super) fn lose(&mut self, id: LinkId, reason: &dyn Display) {
        let link = &mut self.links[id];
        let peer = link.name;
        match link.phase {
            Phase::Ended(_) => {}
            Phase::Parting => self.end(id, Error::PeerLeft { peer }),
            _ => {
                (link.is_lost, link.owes_rejection) = (true, true);
                if !link.is_dead {
                    self.revoke_keys(id);
                }
                self.end(id, Error::PeerLost { peer, reason: reason.to_string() });
            }
        }
    }

    pub(super) fn lose_to_death(&mut self, id: LinkId) {
        self.links[id].is_dead = true;
        self.lose(id, &"its process has ended");
    }

    pub(super) fn send_rejection(&mut self, id: LinkId) {
        let link = &self.links[id];
        if let Some(far) = link.far.filter(|_| link.owes_rejection && !link.is_dead) {
            self.links[id].owes_rejection = !self.signal(id, 0, far.as_bytes());
        }
    }

    pub(super) fn hear_rejection(&mut self, id: LinkId) {
        let reason = match self.links[id].far {
            Some(_) => "it has given this process up; see its output",
            None => "it refused the connection; see its output",
        };
        self.lose(id, &reason);
        self.links[id].owes_rejection = false;
    }

    fn end(&mut self, id: LinkId, why: Error) {
        let link = &mut self.links[id];
        link.phase = Phase::Ended(Some(why));
        (link.greetings, link.notes, link.ready, link.early, link.leases) = Default::default();
        link.forget_liveness();
        self.lender.forget(id);
        self.list(id);
    }

    pub(super) fn hear_goodbye(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        if link.is_open() {
            link.phase = Phase::Parting;
            link.ready.clear();
            self.list(id);
        }
    }

    /// Takes a link that is ending as far as it can go. False if it must be tried again.
    pub(super) fn wind_up(&mut self, id: LinkId) -> bool {
        let link = &mut self.links[id];
        if let Some(reason) = link.refusal.take_if(|_| link.greetings.is_empty()) {
            self.lose(id, &reason);
        }
        let link = &mut self.links[id];
        // The last chunk to end lists the link again.
        if link.has_chunks() {
            return true;
        }
        if let Phase::Parting = link.phase {
            self.say_goodbye(id);
            if !self.send_own_frames(id) || (self.links[id].frames > 0 && self.links[id].is_live())
            {
                return false;
            }
            self.lose(id, &"");
        }
        let link = &mut self.links[id];
        if let Phase::Ended(why @ Some(_)) = &mut link.phase {
            self.transfers.retain(|_, transfer| transfer.link != id);
            // The engine will reuse memory once it hears of the loss.
            if link.revoked.iter().any(|keys| keys.strong_count() > 0) {
                return false;
            }
            let gone = Mail::Gone(link.peer, why.take().expect("it was just matched"));
            self.mailbox_of(id).post(gone);
        }
        true
    }

    fn say_goodbye(&mut self, id: LinkId) {
        let link = &self.links[id];
        if !link.said_goodbye && !link.notes.contains(&Note::Goodbye) {
            self.tell(id, Note::Goodbye);
        }
    }

    /// Moves the farewells on. True once every peer has answered, and all that was sent has left.
    pub(super) fn take_leave(&mut self) -> bool {
        for id in 0..self.links.len() {
            let link = &mut self.links[id];
            link.is_leaving = true;
            link.ready.clear();
            // The peer may release its memory on hearing it, and chunks take other paths.
            if link.is_open() && !link.has_chunks() {
                self.say_goodbye(id);
            }
        }
        self.poll_rails(true);
        !self.links.iter().any(|link| matches!(link.phase, Phase::Open | Phase::Parting))
    }
}
