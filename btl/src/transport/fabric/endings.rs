//! How links end: by goodbyes, or by a loss.
//!
//! Each end says goodbye last and closes only after hearing the other's, so no socket is reset with
//! data in it.

use std::fmt::Display;

use super::event_queue::Event;
use super::fencing::Fence;
use super::link::{LinkId, Phase};
use super::port::Port;
use super::wire::Control;
use crate::Error;

impl Port {
    pub(super) fn fail(&mut self, id: LinkId, reason: &dyn Display) {
        match self.links[id].phase {
            Phase::Ended(_) => {}
            // It starts nothing after its goodbye.
            Phase::Closing => self.links[id].fence = Some(Fence::default()),
            _ => self.begin_fencing(id),
        }
        self.end(id, reason);
    }

    /// Only its transfers remain to be ended.
    pub(super) fn lose_to_death(&mut self, id: LinkId) {
        self.links[id].fence = Some(Fence::default());
        self.end(id, &"its process has ended");
    }

    pub(super) fn hear_rejection(&mut self, id: LinkId) {
        let reason = match self.links[id].far {
            Some(_) => "it has given this process up; see its output",
            None => "it refused the connection; see its output",
        };
        self.fail(id, &reason);
        self.links[id].fence.iter_mut().for_each(|fence| fence.owes_rejection = false);
    }

    fn end(&mut self, id: LinkId, reason: &dyn Display) {
        let link = &mut self.links[id];
        let why = match link.phase {
            Phase::Ended(_) => return,
            Phase::Closing => Error::PeerLeft { peer: link.name },
            _ => Error::PeerLost { peer: link.name, reason: reason.to_string() },
        };
        link.phase = Phase::Ended(Some(why));
        (link.handshakes, link.controls, link.ready, link.early, link.leases) = Default::default();
        link.paths.iter_mut().for_each(|path| path.liveness.stop_probing());
        self.exports.forget(id);
        self.list(id);
    }

    pub(super) fn hear_goodbye(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        if link.is_open() {
            link.phase = Phase::Closing;
            link.ready.clear();
            self.list(id);
        }
    }

    /// Takes a link that is ending as far as it can go. False if it must be tried again.
    pub(super) fn wind_up(&mut self, id: LinkId) -> bool {
        let link = &mut self.links[id];
        if let Some(reason) = link.refusal.take_if(|_| link.handshakes.is_empty()) {
            self.fail(id, &reason);
        }
        let link = &mut self.links[id];
        // The last chunk to end lists the link again.
        if link.has_chunks() {
            return true;
        }
        if let Phase::Closing = link.phase {
            self.say_goodbye(id);
            if !self.send_own_frames(id) || (self.links[id].frames > 0 && self.links[id].is_live())
            {
                return false;
            }
            self.fail(id, &"");
        }
        let link = &mut self.links[id];
        if let Phase::Ended(why @ Some(_)) = &mut link.phase {
            self.transfers.retain(|_, transfer| transfer.link != id);
            if link.fence.as_ref().is_some_and(|fence| !fence.is_complete()) {
                return false;
            }
            let gone = Event::PeerError(link.peer, why.take().expect("it was just matched"));
            self.mailbox_of(id).post(gone);
        }
        true
    }

    fn say_goodbye(&mut self, id: LinkId) {
        let link = &self.links[id];
        if !link.has_disconnected && !link.controls.contains(&Control::Disconnect) {
            self.tell(id, Control::Disconnect);
        }
    }

    /// Moves the farewells on. True once every peer has answered, and all that was sent has left.
    pub(super) fn disconnect_all(&mut self) -> bool {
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
        !self.links.iter().any(|link| matches!(link.phase, Phase::Open | Phase::Closing))
    }
}
