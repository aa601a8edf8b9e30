//! How links end: by goodbyes, by a failure, or by silence.
//!
//! Each end says goodbye last and closes only after hearing the other's, so no socket is reset with
//! data in it.

use std::fmt::Display;
use std::time::Duration;

use super::link::{LinkId, Phase};
use super::mailbox::Mail;
use super::port::Port;
use super::wire::Note;
use crate::Error;

/// The `peer_timeout` setting is counted in heartbeats, so that time for which this process was
/// stopped is not held against its peers.
pub(super) const HEARTBEATS: u32 = 8;

/// A peer is pinged within two heartbeats, so one that is lost has sent nothing at all for six.
const HEARTBEATS_WITHOUT_DATA: u32 = 5;

impl Port {
    /// Asks quiet peers for a sign of life, which their service threads give, and gives up on those
    /// that have given none for `timeout`.
    pub(super) fn heartbeat(&mut self, timeout: Duration) {
        self.poll_rails(true);
        for id in 0..self.links.len() {
            let link = &mut self.links[id];
            let is_awaited = link.is_live() || link.has_chunks() || link.frames > 0;
            link.silence = if is_awaited { link.silence + 1 } else { 0 };
            if link.silence > HEARTBEATS {
                let silence = timeout / HEARTBEATS * HEARTBEATS_WITHOUT_DATA;
                for path in &link.paths {
                    self.rails[path.rail].disconnect(path.address, silence);
                }
                let cause = match link.phase {
                    Phase::Calling => {
                        "check that the hosts can reach each other, or set \
                                       BYTELANE_INTERFACES"
                    }
                    _ => "if it is only stopped, raise BYTELANE_PEER_TIMEOUT",
                };
                self.lose(id, &format!("no answer over the network for {timeout:?}; {cause}"));
            } else if link.silence > 1 && link.is_open() && link.notes.is_empty() {
                self.tell(id, Note::Ping);
            }
        }
        self.tend_links();
    }

    pub(super) fn lose(&mut self, id: LinkId, reason: &dyn Display) {
        let link = &self.links[id];
        let peer = link.name;
        match link.phase {
            Phase::Ended(_) => {}
            Phase::Parting(_) => self.end(id, Error::PeerLeft { peer }),
            _ => self.end(id, Error::PeerLost { peer, reason: reason.to_string() }),
        }
    }

    fn end(&mut self, id: LinkId, why: Error) {
        let link = &mut self.links[id];
        link.phase = Phase::Ended(Some(why));
        (link.greetings, link.notes, link.ready, link.early, link.leases) = Default::default();
        self.lender.forget(id);
        self.list(id);
    }

    pub(super) fn hear_goodbye(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        if let Phase::Open(far) = link.phase {
            link.phase = Phase::Parting(far);
            link.ready.clear();
            self.list(id);
        }
    }

    /// Takes a link that is ending as far as it can go. False if it must be tried again.
    pub(super) fn wind_up(&mut self, id: LinkId) -> bool {
        let link = &mut self.links[id];
        // The last chunk to end lists the link again.
        if link.has_chunks() {
            return true;
        }
        if let Phase::Parting(_) = link.phase {
            self.say_goodbye(id);
            if !self.send_own_frames(id) {
                return false;
            }
            self.lose(id, &"");
        }
        let link = &mut self.links[id];
        if let Phase::Ended(why) = &mut link.phase
            && let Some(why) = why.take()
        {
            let gone = Mail::Gone(link.peer, why);
            self.transfers.retain(|_, transfer| transfer.link != id);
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
    ///
    /// A provider that has lost its connection refuses the goodbye for ever, so `in_a_hurry` waits
    /// only where it has taken something.
    pub(super) fn take_leave(&mut self, in_a_hurry: bool) -> bool {
        for id in 0..self.links.len() {
            if self.links[id].is_open() {
                self.links[id].ready.clear();
                self.say_goodbye(id);
            }
        }
        self.poll_rails(true);
        self.links.iter().all(|link| match link.phase {
            Phase::Unused(_) | Phase::Calling => true,
            Phase::Open(_) | Phase::Parting(_) => {
                in_a_hurry && link.frames == 0 && !link.said_goodbye
            }
            Phase::Ended(_) => link.frames == 0 || !link.said_goodbye,
        })
    }
}
