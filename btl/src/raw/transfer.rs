//! Matched sends and receives of the library's own. Their results wait in the request table, so the
//! program never sees them among its events.

use super::device::Device;
use super::matched::MatchedSend;
use crate::matching::{Pattern, Receive, Recipient, Transfer};
use crate::memory::Memory;
use crate::messaging::{Completion, Owner, Request, Work};
use crate::{Peer, Result};

impl Device {
    /// Nothing if it has ended already.
    ///
    /// # Safety
    /// As for [`post_matched`](Self::post_matched).
    pub(crate) unsafe fn start_send(
        &mut self,
        peer: Peer,
        send: MatchedSend,
    ) -> Result<Option<Transfer>> {
        let MatchedSend { envelope, from, fingerprint, .. } = send;
        // SAFETY: the caller's promise. The first way is only for the host's memory.
        unsafe {
            if !from.key.is_gpu() && self.send_typed(peer, (envelope, fingerprint), &*from.bytes) {
                return Ok(None);
            }
            let issued = self.post_matched_for(peer, send, Owner::Caller)?;
            Ok(issued.request().map(|request| Transfer { request, posted: None }))
        }
    }

    /// # Safety
    /// As for [`post_receive`](Self::post_receive).
    pub(crate) unsafe fn start_receive(
        &mut self,
        pattern: Pattern,
        sender: Option<Peer>,
        to: Memory,
    ) -> Result<Transfer> {
        let mut state = self.fast_path();
        if state.matcher.probe(pattern).is_some() {
            // SAFETY: the caller's promise.
            let request = unsafe { state.receive_oldest(pattern, to) };
            return Ok(Transfer { request, posted: None });
        }
        sender.map_or(Ok(()), |peer| state.messenger.peers[peer].check())?;
        let request =
            state.messenger.requests.open(Request::new(None, Owner::Caller, Work::Receive));
        let receive = Receive { recipient: Recipient::Request(request), to };
        let posted = Some(state.matcher.post(pattern, sender, receive));
        state.messenger.watch.unfinished();
        Ok(Transfer { request, posted })
    }

    /// Makes progress, and says how a transfer has ended, if it has. It is then forgotten.
    pub(crate) fn test(&mut self, Transfer { request, .. }: Transfer) -> Option<Completion> {
        let mut state = self.fast_path();
        state.advance(request);
        let requests = &mut state.messenger.requests;
        (!requests.is_running(request)).then(|| requests.claim(request).0)
    }

    /// As [`cancel`](Self::cancel). The transfer must still be tested.
    pub(crate) fn cancel_transfer(&mut self, Transfer { request, posted }: Transfer) {
        let mut state = self.state();
        match posted {
            Some(receive) => state.matcher.cancel(receive),
            None => state.cancel(request),
        }
        state.run_matcher(&[]);
    }
}
