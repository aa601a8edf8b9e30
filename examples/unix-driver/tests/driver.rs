//! The conformance suite, and what it cannot ask of every transport.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytelane::modex::{Cookie, ProcessName};
use bytelane::raw::{Engine, Event};
use bytelane::transport::conformance;
use bytelane::{Address, Error, Result, Settings};
use bytelane_unix_driver::UnixSockets;

fn start(name: ProcessName) -> Result<Engine> {
    Engine::builder(name, Settings::default()).driver(Arc::new(UnixSockets::new()?)).start()
}

fn two_engines() -> [Engine; 2] {
    [0, 1].map(|rank| start(ProcessName { job: 1, rank }).unwrap())
}

#[test]
fn conforms() {
    conformance::check("unix", start);
}

#[test]
fn a_message_without_the_cookie_is_ignored() -> Result<()> {
    let [stranger, host] = two_engines();
    let mut record = host.record().clone();
    record.cookie = Cookie::from_bytes([0; 16]);
    let mut device = stranger.device(0)?;
    let peer = device.connect(&Address::new(&record, 0)?)?;
    device.send(peer, 0, &[], b"let me in")?;
    assert!(host.device(0)?.poll().is_none());
    assert!(host.report().is_empty());
    Ok(())
}

#[test]
fn sending_to_a_peer_that_has_gone_reports_it() -> Result<()> {
    let [sender, receiver] = two_engines();
    let mut device = sender.device(0)?;
    let peer = device.connect(&Address::new(receiver.record(), 0)?)?;
    drop(receiver);
    assert!(matches!(device.send(peer, 0, &[], &[]), Err(Error::Full)));
    let deadline = Instant::now() + Duration::from_secs(20);
    while !matches!(device.poll(), Some(Event::PeerGone(..))) {
        assert!(Instant::now() < deadline, "the peer was never reported");
    }
    assert!(matches!(device.send(peer, 0, &[], &[]), Err(Error::PeerLost { .. })));
    Ok(())
}
