//! The steps that send and receive.

use std::time::Duration;

use bytelane::{Endpoint, Error, Message, Result, Tag};

use crate::actor::{Actor, Posted};
use crate::model::{Model, payload};
use crate::plan::one_of;

/// The shortest `max_message` of any transport. Longer messages may be offered, not copied.
const SURELY_SHORT: usize = 256;

impl Actor<'_> {
    pub fn any_endpoint(&mut self) -> Endpoint {
        let plan = &self.model.plan;
        (self.rng.u32(..plan.ranks), self.rng.u16(..plan.devices)).into()
    }

    pub fn any_payload(&mut self) -> &'static [u8] {
        let len = self.model.plan.length(&mut self.rng);
        payload(&mut self.rng, len)
    }

    fn announce(&mut self, to: Endpoint, bytes: &'static [u8]) -> Tag {
        self.model.channel(self.endpoint, to).announce(bytes)
    }

    pub fn send(&mut self) {
        let (to, bytes) = (self.any_endpoint(), self.any_payload());
        let (tag, mut copy) = (self.announce(to, bytes), bytes.to_vec());
        match self.device.send(to, tag, &copy) {
            Err(Error::Timeout(_)) if bytes.len() <= SURELY_SHORT => {
                self.model.channel(self.endpoint, to).retract();
            }
            Err(Error::Timeout(_)) => self.model.channel(self.endpoint, to).doubt(),
            sent => sent.unwrap(),
        }
        // The engine must have done with it.
        copy.fill(0);
    }

    pub fn try_send(&mut self) {
        let (to, bytes) = (self.any_endpoint(), self.any_payload());
        self.try_send_to(to, bytes);
    }

    fn try_send_to(&mut self, to: Endpoint, bytes: &'static [u8]) -> bool {
        let tag = self.announce(to, bytes);
        match self.device.try_send(to, tag, bytes) {
            Ok(()) => return true,
            Err(Error::Full) => {}
            Err(Error::TooLarge { len, limit }) => assert!(len == bytes.len() && len > limit),
            Err(error) => panic!("{error}"),
        }
        self.model.channel(self.endpoint, to).retract();
        false
    }

    /// Fills a queue if it can, so that later steps meet a backlog.
    pub fn flood(&mut self) {
        let (to, len) = (self.any_endpoint(), one_of(&mut self.rng, &[8, 200, 1000, 30_000]));
        _ = (0..600).all(|_| {
            let bytes = payload(&mut self.rng, len);
            self.try_send_to(to, bytes)
        });
    }

    pub fn send_batch(&mut self) {
        let to = self.any_endpoint();
        let mut batch = Vec::new();
        for _ in 0..self.rng.usize(..200) {
            let len = self.rng.usize(..=SURELY_SHORT);
            let bytes = payload(&mut self.rng, len);
            batch.push((self.announce(to, bytes), bytes));
        }
        let sent = self.device.try_send_batch(to, batch.iter().copied()).unwrap();
        (sent..batch.len()).for_each(|_| self.model.channel(self.endpoint, to).retract());
    }

    pub fn post_send(&mut self) {
        let (to, bytes) = (self.any_endpoint(), self.any_payload());
        let (tag, buffer) = (self.announce(to, bytes), self.buffer_of(bytes));
        match self.device.post_send(to, tag, buffer) {
            Ok(ticket) => self.keep(Posted::Send(ticket, bytes)),
            Err(failed) => {
                Self::check_refusal(failed, Some(bytes));
                self.model.channel(self.endpoint, to).retract();
            }
        }
    }

    pub fn receive(&mut self) {
        let (model, to) = (self.model, self.endpoint);
        let check = |message: Message<'_>| check_message(model, to, &message);
        let received = match self.rng.u8(..4) {
            0 => self.device.recv_timeout(Duration::from_micros(self.rng.u64(..300))).map(check),
            1 => self.device.try_recv_batch(self.rng.usize(..100), check).map(drop),
            2 => self.receive_into_buffer(),
            _ => self.receive_into_slice(),
        };
        assert!(matches!(received, Ok(()) | Err(Error::Timeout(_))), "{received:?}");
    }

    fn receive_into_buffer(&mut self) -> Result<()> {
        if let Some(message) = self.device.try_recv()? {
            let (from, tag, buffer) = (message.source(), message.tag(), message.into_buffer()?);
            self.model.channel(from, self.endpoint).check_arrival(tag, &buffer);
        }
        Ok(())
    }

    fn receive_into_slice(&mut self) -> Result<()> {
        let mut room = vec![0; self.model.plan.length(&mut self.rng)];
        loop {
            match self.device.try_recv_into(&mut room) {
                Err(Error::TooLarge { len, .. }) if len > room.len() => room = vec![0; len + 8],
                received => {
                    let Some(envelope) = received? else { return Ok(()) };
                    let (bytes, rest) = room.split_at(envelope.len);
                    assert!(rest.iter().take(8).all(|&byte| byte == 0), "a receive has overrun");
                    let mut channel = self.model.channel(envelope.source, self.endpoint);
                    channel.check_arrival(envelope.tag, bytes);
                    return Ok(());
                }
            }
        }
    }

    pub fn receive_all_that_have_arrived(&mut self) {
        let check = |message: Message<'_>| check_message(self.model, self.endpoint, &message);
        self.device.try_recv_batch(usize::MAX, check).unwrap();
    }

    /// Ends every channel with a message that is certain, and receives until all are empty.
    pub fn receive_the_rest(&mut self) {
        for to in self.model.plan.endpoints() {
            let tag = self.announce(to, &[]);
            self.persist(|device| device.send(to, tag, &[]));
        }
        self.model.stop_sending();
        while !self.model.has_fallen_silent(self.endpoint) {
            match self.device.recv_timeout(Duration::from_millis(2)) {
                Err(Error::Timeout(_)) => {}
                message => check_message(self.model, self.endpoint, &message.unwrap()),
            }
        }
        assert!(self.device.try_recv().unwrap().is_none(), "a message arrived that was not sent");
    }
}

fn check_message(model: &Model, to: Endpoint, message: &Message<'_>) {
    assert!(message.bytes().as_ptr().addr().is_multiple_of(8));
    model.channel(message.source(), to).check_arrival(message.tag(), message.bytes());
}
