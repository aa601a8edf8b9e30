//! Checks of puts and gets.

use super::data::{LONGEST, Window, assert_same, noise, sizes_up_to};
use super::pair::{Pair, wait_for};
use crate::transport::Operation;

/// Room on both sides of a transfer, in which stray writes show.
const MARGIN: usize = 16;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Put,
    Get,
}

/// One put or get, between windows of its own.
struct Transfer {
    operation: Operation,
    _source: Window,
    destination: Window,
    expected: Vec<u8>,
    what: String,
}

impl Transfer {
    /// The seed also picks how each end is aligned.
    fn new(pair: &mut Pair, kind: Kind, len: usize, seed: usize) -> Self {
        let (from, to) = (MARGIN + seed % 8, MARGIN + seed / 3 % 8);
        let (old, new) = (noise(seed + 999, len + 3 * MARGIN), noise(seed, len + 3 * MARGIN));
        let (source, destination, operation);
        match kind {
            Kind::Put => {
                source = Window::new(&pair.origin().engine, new);
                destination = Window::new(&pair.target().engine, old);
                operation = Operation::put(source.local(from, len), destination.remote(to));
            }
            Kind::Get => {
                source = Window::new(&pair.target().engine, new);
                destination = Window::new(&pair.origin().engine, old);
                operation = Operation::get(source.remote(from), destination.local(to, len));
            }
        }
        let expected = [&old[..to], &new[from..from + len], &old[to + len..]].concat();
        let what = format!("the window after a {kind:?} of {len} bytes to offset {to}");
        Self { operation, _source: source, destination, expected, what }
    }

    fn assert_landed(&self) {
        assert_same(&self.destination.contents(), &self.expected, &self.what);
    }
}

fn transfer_each(pair: &mut Pair, kind: Kind, sizes: impl IntoIterator<Item = usize>) {
    for (seed, len) in sizes.into_iter().enumerate() {
        let transfer = Transfer::new(pair, kind, len, seed);
        // SAFETY: the transfer's windows outlast the wait.
        unsafe { pair.perform(transfer.operation) }.expect("a transfer failed");
        transfer.assert_landed();
    }
}

fn every_size(pair: &mut Pair) -> Vec<usize> {
    // An emulated transfer is cut into pieces a little shorter than a message.
    let message = pair.origin().longest_message();
    let near_a_message = (0..=64).step_by(8).flat_map(|less| [message - less - 1, message - less]);
    sizes_up_to(1 << 20).into_iter().chain(near_a_message).chain([LONGEST]).collect()
}

pub(super) fn puts_of_every_size_land_exactly(pair: &mut Pair) {
    let sizes = every_size(pair);
    transfer_each(pair, Kind::Put, sizes);
}

pub(super) fn gets_of_every_size_land_exactly(pair: &mut Pair) {
    let sizes = every_size(pair);
    transfer_each(pair, Kind::Get, sizes);
}

pub(super) fn puts_and_gets_need_no_polling_at_the_target(pair: &mut Pair) {
    pair.target_polls = false;
    pair.send(9, &[], b"in the way");
    for kind in [Kind::Put, Kind::Get] {
        transfer_each(pair, kind, [1, 4097, 100_000, (1 << 20) + 1]);
    }
    pair.target_polls = true;
    pair.expect(9, b"in the way");
}

pub(super) fn a_flush_ends_every_operation(pair: &mut Pair) {
    for peer in [Some(pair.origin().peer()), None] {
        let mut posted = Vec::new();
        for seed in 0..24 {
            let (kind, len) = ([Kind::Put, Kind::Get][seed % 2], [8, 3000, 300_000][seed % 3]);
            let transfer = Transfer::new(pair, kind, len, seed);
            // SAFETY: the transfer's windows outlast the flush.
            let post = |pair: &mut Pair| unsafe { pair.origin().post(transfer.operation) };
            posted.push((pair.until("a descriptor", post), transfer));
        }
        wait_for("a flush", || pair.origin().device.flush(peer).then_some(()));
        posted.iter().for_each(|(_, transfer)| transfer.assert_landed());
        for (context, _) in &posted {
            pair.outcome(*context).expect("a transfer failed");
        }
    }
}
