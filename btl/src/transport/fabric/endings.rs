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
            // Frames show only that the first path works.
            for path in link.paths.iter_mut().skip(1) {
                path.stall = if path.chunks > 0 { path.stall + 1 } else { 0 };
            }
            if let Some((place, remedy)) = self.find_silence(id) {
                let silence = timeout / HEARTBEATS * HEARTBEATS_WITHOUT_DATA;
                for path in &self.links[id].paths {
                    self.rails[path.rail].disconnect(path.address, silence);
                }
                self.lose(id, &format!("no answer over {place} for {timeout:?}; {remedy}"));
            } else if let link = &self.links[id]
                && link.silence > 1
                && link.is_open()
                && link.notes.is_empty()
            {
                self.tell(id, Note::Ping);
            }
        }
        self.tend_links();
    }

    /// Where the peer has been silent for too long, if anywhere, and what to do about it.
    fn find_silence(&self, id: LinkId) -> Option<(&str, &str)> {
        let link = &self.links[id];
        let remedy = match link.phase {
            Phase::Calling => {
                "check that the hosts can reach each other, or set BYTELANE_INTERFACES; \
                 a peer that has used up its `ulimit -n` cannot answer either"
            }
            _ => "if it is only stopped, raise BYTELANE_PEER_TIMEOUT",
        };
        if link.silence > HEARTBEATS {
            return Some(("the network", remedy));
        }
        let dead = link.paths.iter().find(|path| path.stall > HEARTBEATS)?;
        Some((
            &self.rails[dead.rail].interface,
            "repair it, or leave it out of BYTELANE_INTERFACES",
        ))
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
        if let Some(reason) = link.refusal.take_if(|_| link.greetings.is_empty()) {
            self.lose(id, &reason);
        }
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
    /// With `probing`, a peer to which there is no connection any more need not answer.
    pub(super) fn take_leave(&mut self, probing: bool) -> bool {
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
        (0..self.links.len()).all(|id| {
            let link = &self.links[id];
            match link.phase {
                Phase::Unused(_) | Phase::Calling => true,
                Phase::Open(_) | Phase::Parting(_) => {
                    probing && link.frames == 0 && !link.has_chunks() && !self.probe(id)
                }
                Phase::Ended(_) => link.frames == 0 || !link.said_goodbye,
            }
        })
    }
}
