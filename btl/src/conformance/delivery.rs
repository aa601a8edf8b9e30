//! Checks that messages arrive once and in order, when queues are full or an end goes quiet.

use std::time::{Duration, Instant};

use super::data::{Window, noise};
use super::pair::Pair;
use crate::transport::MIN_MESSAGE;

/// How long a transport is given to report a peer that has left. It need not do so at all.
const FAREWELL: Duration = Duration::from_millis(200);

/// Numbered messages of mixed lengths.
#[derive(Clone, Copy)]
struct Series {
    longest: usize,
}

impl Series {
    fn new(pair: &mut Pair) -> Self {
        Self { longest: pair.origin().max_message().min(8 << 10) }
    }

    fn bytes(self, number: usize) -> &'static [u8] {
        noise(number, [8, self.longest, 0, MIN_MESSAGE - 1, self.longest / 3][number % 5])
    }

    /// Sends with nobody receiving until the transport refuses. Returns the number after the last.
    fn fill(self, pair: &mut Pair, first: usize) -> usize {
        // The first waits for the connection.
        pair.send(first as u16, &[], self.bytes(first));
        let is_refused =
            |&next: &usize| !pair.origin().try_send(next as u16, &[], self.bytes(next));
        (first + 1..first + 500_000).find(is_refused).expect("the transport never refuses a send")
    }

    fn expect(self, pair: &mut Pair, numbers: std::ops::Range<usize>) {
        numbers.for_each(|number| pair.expect(number as u16, self.bytes(number)));
    }
}

pub(super) fn a_refused_send_loses_nothing(pair: &mut Pair) {
    let series = Series::new(pair);
    let mut next = 0;
    for _ in 0..5 {
        let refused = series.fill(pair, next);
        series.expect(pair, next..refused);
        next = refused;
    }
}

pub(super) fn nothing_overtakes_the_backlog(pair: &mut Pair) {
    let series = Series::new(pair);
    let (mut sent, mut received) = (series.fill(pair, 0), 0);
    let mut contexts = Vec::new();
    for _ in 0..200 {
        for _ in 0..3 {
            // SAFETY: the bytes are static.
            let posted = unsafe { pair.origin().post_send(sent as u16, series.bytes(sent)) };
            sent += usize::from(posted.is_some());
            contexts.extend(posted);
        }
        // This makes room, which an immediate send must not take ahead of the backlog.
        series.expect(pair, received..received + 1);
        received += 1;
        sent += usize::from(pair.origin().try_send(sent as u16, &[], series.bytes(sent)));
    }
    series.expect(pair, received..sent);
    for context in contexts {
        pair.outcome(context).expect("a posted send failed");
    }
}

pub(super) fn floods_in_both_directions_get_through(pair: &mut Pair) {
    const COUNT: usize = 5000;
    let series = Series::new(pair);
    let mut counts = vec![(0, 0); pair.ends.len()];
    pair.until("the floods to end", |pair| {
        for (end, (sent, received)) in pair.ends.iter_mut().zip(&mut counts) {
            while *sent < COUNT && end.try_send(*sent as u16, &[], series.bytes(*sent)) {
                *sent += 1;
            }
            (0..16).for_each(|_| end.poll());
            while let Some(message) = end.messages.pop_front() {
                end.consume(message, *received as u16, series.bytes(*received));
                *received += 1;
            }
        }
        counts.iter().all(|&count| count == (COUNT, COUNT)).then_some(())
    });
}

pub(super) fn a_complete_send_needs_nothing_more_from_its_sender(pair: &mut Pair) {
    let series = Series::new(pair);
    let refused = series.fill(pair, 0);
    pair.origin_polls = false;
    series.expect(pair, 0..refused);

    // The same for a send from the backlog, whose buffer is then the sender's to change.
    pair.origin_polls = true;
    let refused = series.fill(pair, 0);
    let bytes = noise(7, series.longest);
    let buffer = Window::new(&pair.origin().engine, bytes);
    // SAFETY: the buffer is left alone until the completion.
    let context = unsafe { pair.origin().post_send(7, buffer.local(0, bytes.len())) };
    series.expect(pair, 0..refused);
    pair.outcome(context.expect("no descriptor is free")).expect("a posted send failed");
    buffer.overwrite(noise(8, bytes.len()));
    pair.origin_polls = false;
    pair.expect(7, bytes);
}

pub(super) fn a_peer_leaves_after_its_last_message(pair: &mut Pair) {
    let series = Series::new(pair);
    let refused = series.fill(pair, 0);
    if pair.ends.len() > 1 {
        pair.ends.remove(0);
    }
    // Polling fails the check if the news comes ahead of a message.
    series.expect(pair, 0..refused);
    let start = Instant::now();
    pair.until("the news", |pair| {
        (pair.target().other_has_gone || start.elapsed() > FAREWELL).then_some(())
    });
}
