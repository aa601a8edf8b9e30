//! The engine's device, and what is known of its peers.

use std::collections::HashMap;

use bytelane::Peer;
use bytelane::raw::{Device, Engine, MAX_HEAD};

use super::wire::{HOST, Head};
use crate::error::{Error, Result};

/// The context of a posted message whose end nobody awaits.
pub(super) const UNAWAITED: u64 = u64::MAX;

pub(super) struct Peers {
    pub(super) device: Device,
    own_host: String,
    /// Those who have been told `own_host`, with theirs once it has come.
    hosts: HashMap<Peer, Option<String>>,
}

impl Peers {
    pub(super) fn new(engine: &Engine) -> Result<Self> {
        let mut device = engine.device(0)?;
        // Each connection limits its own requests, and with them its operations.
        device.take_over_limit();
        Ok(Self { device, own_host: engine.record().host.clone(), hosts: HashMap::new() })
    }

    pub(super) fn tell<H: Head>(&mut self, peer: Peer, head: &H) {
        post(&mut self.device, peer, H::TAG, head.as_bytes());
    }

    pub(super) fn introduce(&mut self, peer: Peer) {
        self.hosts.entry(peer).or_insert_with(|| {
            let name = self.own_host.as_bytes();
            post(&mut self.device, peer, HOST, &name[..name.len().min(MAX_HEAD)]);
            None
        });
    }

    pub(super) fn learn_host(&mut self, peer: Peer, name: &[u8]) {
        self.introduce(peer);
        self.hosts.insert(peer, Some(String::from_utf8_lossy(name).into()));
    }

    /// Says which process an error is about. Its engine's rank is its pid.
    pub(super) fn blame(&mut self, peer: Peer, error: impl Into<Error>) -> Error {
        let (error, pid) = (error.into(), self.device.peer_name(peer).process.rank);
        match (self.hosts.get(&peer), error) {
            (Some(Some(host)), Error::Remote(why)) => {
                Error::Remote(format!("process {pid} on {host}: {why}"))
            }
            (_, error) => error,
        }
    }

    pub(super) fn host_of(&mut self, peer: bytelane::DeviceName) -> Option<&str> {
        let mut hosts = self.hosts.iter();
        hosts.find(|&(&known, _)| self.device.peer_name(known) == peer)?.1.as_deref()
    }
}

/// It fails only if the peer has gone, which an event reports.
fn post(device: &mut Device, peer: Peer, tag: u16, head: &[u8]) {
    // SAFETY: the body is empty.
    _ = unsafe { device.post_send(peer, tag, head, &[], UNAWAITED) };
}
