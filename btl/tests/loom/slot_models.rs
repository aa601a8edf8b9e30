//! Models of the slots of collectives, made small enough that a few items wrap round them.

use std::rc::Rc;

use loom::thread;

use crate::retry;
use crate::slots::{Board, Data, Slot, Slots, Status};

const DATA: usize = 256;

/// Takes half of the data area.
const LONG: usize = 100;

type Boards<const SLOTS: usize> = Rc<[Board<SLOTS, DATA>]>;

struct Member<const SLOTS: usize> {
    slots: Slots<Boards<SLOTS>>,
    boards: Boards<SLOTS>,
}

fn members<const SLOTS: usize, const N: usize>() -> [Member<SLOTS>; N] {
    let slot = |_| {
        let (inline, len, signature, round) = Default::default();
        Slot { inline, len, signature, round }
    };
    let board = |_| Board {
        status: Status { finished: Default::default(), sleepers: Default::default() },
        slots: std::array::from_fn(slot),
        data: Data(Default::default()),
    };
    let boards: Boards<SLOTS> = (0..N).map(board).collect();
    std::array::from_fn(|own| Member {
        slots: Slots::new(boards.clone(), own),
        boards: boards.clone(),
    })
}

impl<const SLOTS: usize> Member<SLOTS> {
    /// Fills an item with the number of the round.
    fn post(&mut self, len: usize) {
        self.slots.reserve(len);
        retry(|| self.slots.laggard().is_none().then_some(()));
        let round = self.slots.round();
        // SAFETY: the item is that long.
        self.slots
            .post(len, round as u32, |it| unsafe { it.cast::<u8>().write_bytes(round as u8, len) });
    }

    fn read(&mut self, member: usize, len: usize) {
        let (item, round) = (retry(|| self.slots.item(member)), self.slots.round());
        let (board, bytes) = (&self.boards[member], item.bytes.unwrap());
        let inline = board.slots.iter().find_map(|slot| slot.inline.copy_out(bytes));
        let bytes = inline.or_else(|| board.data.0.copy_out(bytes));
        assert_eq!((item.signature, bytes), (round as u32, Some(vec![round as u8; len])));
    }
}

fn broadcast<const SLOTS: usize>(lens: &'static [usize]) {
    let [mut root, mut member] = members::<SLOTS, 2>();
    let reader = thread::spawn(move || {
        for &len in lens {
            member.read(0, len);
            member.slots.end_round();
        }
    });
    for &len in lens {
        root.post(len);
        root.slots.end_round();
    }
    reader.join().unwrap();
}

pub(crate) fn a_root_wraps_round_its_slots() {
    broadcast::<2>(&[8, 48, 1, 8]);
}

pub(crate) fn a_root_wraps_round_its_data_area() {
    broadcast::<4>(&[LONG, 50, LONG, LONG]);
}

pub(crate) fn an_item_outlasts_its_slowest_reader() {
    let [mut root, first, second] = members::<1, 3>();
    // Before the threads start, since loom cannot have two of them spin.
    root.post(8);
    root.slots.end_round();
    let readers = [first, second].map(|mut member| {
        thread::spawn(move || {
            member.read(0, 8);
            member.slots.end_round();
        })
    });
    root.post(8);
    readers.into_iter().for_each(|reader| reader.join().unwrap());
}

pub(crate) fn members_that_read_each_other_need_no_scan() {
    let exchange = |mut member: Member<2>, other| {
        for _ in 0..3 {
            member.post(8);
            member.read(other, 8);
            member.slots.note_all_began(member.slots.round());
            member.slots.end_round();
        }
    };
    let [first, second] = members();
    let second = thread::spawn(move || exchange(second, 0));
    exchange(first, 1);
    second.join().unwrap();
}

pub(crate) fn a_sleeping_reader_is_never_missed() {
    let [mut root, reader] = members::<1, 2>();
    let sleeps = thread::spawn(move || {
        reader.slots.sleep_until(0);
        reader.slots.item(0).is_none()
    });
    root.post(8);
    let woken = Vec::from_iter(root.slots.take_sleepers());
    assert!(!sleeps.join().unwrap() || woken == [1]);
}

pub(crate) fn a_sleeping_root_is_never_missed() {
    let [mut root, mut reader] = members::<1, 2>();
    root.post(8);
    root.slots.end_round();
    let sleeps = thread::spawn(move || {
        root.slots.reserve(8);
        root.slots.sleep_until(1);
        root.slots.laggard().is_some()
    });
    reader.slots.end_round();
    let woken = Vec::from_iter(reader.slots.take_sleepers());
    assert!(!sleeps.join().unwrap() || woken == [0]);
}
