//! Models of the ring, made small enough that a few messages wrap round it.

use std::rc::Rc;

use loom::thread;

use crate::retry;
use crate::ring::{Credit, Header, INLINE, Reader, Record, Ring, Slot, Turn, Writer};

const BYTES: usize = 512;

/// Takes two lines of the data area's eight.
const LONG: usize = 100;

fn empty_ring<const SLOTS: usize>() -> Rc<Ring<SLOTS, BYTES>> {
    let slot = |_| Slot { header: Default::default(), inline: Default::default() };
    Rc::new(Ring {
        data: Default::default(),
        slots: std::array::from_fn(slot),
        credit: Credit { freed: Default::default(), awaited: Default::default() },
        turn: Turn { holder: Default::default(), cursor: Default::default() },
    })
}

fn header(source: u16, number: usize, len: usize) -> Header {
    Header { label: number as u32, source, len: len as u16 }
}

/// What every byte of a message holds.
fn filling(header: Header) -> u8 {
    1 + header.label as u8 + 16 * header.source as u8
}

fn write<const SLOTS: usize>(
    writer: &mut Writer,
    ring: &Ring<SLOTS, BYTES>,
    header: Header,
) -> bool {
    // SAFETY: the ring supplies room for `len` bytes.
    let fill = |place: *mut u8| unsafe { place.write_bytes(filling(header), header.len.into()) };
    writer.write(ring, header, fill)
}

fn read<const SLOTS: usize>(
    reader: &mut Reader<SLOTS, BYTES>,
    ring: &Ring<SLOTS, BYTES>,
) -> Option<Record> {
    reader.peek(ring).map(|header| reader.read(ring, header))
}

fn assert_intact<const SLOTS: usize>(ring: &Ring<SLOTS, BYTES>, record: &Record, sent: Header) {
    assert_eq!(record.header, sent);
    let inline = ring.slots.iter().find_map(|slot| slot.inline.copy_out(record.bytes));
    let bytes = inline.or_else(|| ring.data.copy_out(record.bytes));
    assert_eq!(bytes, Some(vec![filling(sent); sent.len.into()]));
}

/// The first `waiting` messages are written before the threads start, which spares loom the work.
fn stream<const SLOTS: usize>(lens: &'static [usize], waiting: usize) {
    let ring = empty_ring::<SLOTS>();
    let headers = || lens.iter().enumerate().map(|(number, &len)| header(0, number, len));
    let mut writer = Writer::default();
    headers().take(waiting).for_each(|header| assert!(write(&mut writer, &ring, header)));
    let shared = ring.clone();
    let writing = thread::spawn(move || {
        for header in headers().skip(waiting) {
            retry(|| write(&mut writer, &shared, header).then_some(()));
            writer.claim_data(&shared, header.len.into());
        }
    });
    let mut reader = Reader::new();
    for sent in headers() {
        let record = retry(|| read(&mut reader, &ring));
        assert_intact(&ring, &record, sent);
        reader.release(&ring, record.after);
    }
    writing.join().unwrap();
    assert!(reader.peek(&ring).is_none());
}

pub(crate) fn inline_messages_wrap_round_the_slots() {
    // Into a third lap, where the stamps are the first's again.
    stream::<2>(&[1, INLINE, 0, 8, INLINE], 1);
}

pub(crate) fn long_messages_wrap_round_the_data_area() {
    // The fifth does not fit in the last line, so it leaves a gap and covers the first two.
    stream::<8>(&[INLINE + 1, LONG, LONG, LONG, LONG, LONG], 4);
}

pub(crate) fn a_held_message_outlasts_the_release_of_later_ones() {
    let ring = empty_ring::<2>();
    let sent = [header(0, 0, 8), header(0, 1, LONG), header(0, 2, 8), header(0, 3, 8)];
    let shared = ring.clone();
    let writing = thread::spawn(move || {
        let mut writer = Writer::default();
        for header in sent {
            retry(|| write(&mut writer, &shared, header).then_some(()));
        }
    });
    let mut reader = Reader::new();
    for pair in sent.chunks(2) {
        let records = [retry(|| read(&mut reader, &ring)), retry(|| read(&mut reader, &ring))];
        for (record, &sent) in records.iter().zip(pair).rev() {
            assert_intact(&ring, record, sent);
            reader.release(&ring, record.after);
        }
    }
    writing.join().unwrap();
}

pub(crate) fn two_writers_take_turns() {
    let ring = empty_ring::<2>();
    let writers = [0, 1].map(|source| {
        let ring = ring.clone();
        thread::spawn(move || {
            // A writer that finds the turn taken is refused, as a send would be.
            let Some(mut writer) = ring.take_turn(source) else { return false };
            assert!(write(&mut writer, &ring, header(source, 0, LONG)));
            ring.end_turn(&writer);
            true
        })
    });
    let mut reader = Reader::new();
    let mut arrived = [false; 2];
    let mut read_what_is_there = || {
        while let Some(record) = read(&mut reader, &ring) {
            let source = record.header.source;
            assert_intact(&ring, &record, header(source, 0, LONG));
            assert!(!std::mem::replace(&mut arrived[usize::from(source)], true));
        }
    };
    read_what_is_there();
    let written = writers.map(|writer| writer.join().unwrap());
    read_what_is_there();
    assert_eq!(arrived, written);
    assert!(written.contains(&true));
    assert!(ring.take_turn(2).is_some(), "the turn was not given back");
}

pub(crate) fn a_sleeping_writer_is_never_missed() {
    let ring = empty_ring::<2>();
    let mut writer = Writer::default();
    (0..2).for_each(|number| assert!(write(&mut writer, &ring, header(0, number, 8))));
    let shared = ring.clone();
    let writing = thread::spawn(move || {
        !write(&mut writer, &shared, header(0, 2, 8)) && shared.await_room(writer.credit())
    });
    let mut reader = Reader::new();
    let mut woken = false;
    for _ in 0..2 {
        let record = read(&mut reader, &ring).unwrap();
        woken |= reader.release(&ring, record.after);
    }
    let asleep = writing.join().unwrap();
    assert!(woken || !asleep, "the writer sleeps beside an empty ring");
}

pub(crate) fn bursts_wrap_round_the_slots() {
    let ring = empty_ring::<4>();
    let sent = [0, 1, 2, 3, 4, 5].map(|number| header(0, number, number + 1));
    let mut writer = Writer::default();
    sent[..3].iter().for_each(|&header| assert!(write(&mut writer, &ring, header)));
    let shared = ring.clone();
    let writing = thread::spawn(move || {
        for header in sent.into_iter().skip(3) {
            let len = header.len.into();
            // SAFETY: the ring supplies room for `len` bytes.
            let fill = |place: *mut u8| unsafe { place.write_bytes(filling(header), len) };
            retry(|| {
                let mut burst = writer.begin_burst(&shared, 0, (2, 0));
                let is_written = burst.write(header.label as u16, len, fill);
                writer.end_burst(&burst);
                is_written.then_some(())
            });
        }
    });
    let (mut reader, mut coming) = (Reader::new(), sent.into_iter());
    while let Some(header) = coming.next() {
        let mut record = retry(|| read(&mut reader, &ring));
        assert_intact(&ring, &record, header);
        if let Some(mut burst) = reader.begin_burst(&ring, 0, 1) {
            let (label, bytes) = burst.read().expect("a later message has arrived");
            record.header = Header { label: label.into(), source: 0, len: bytes.len() as u16 };
            (record.bytes, record.after) = (bytes, reader.end_burst(&ring, &burst).0);
            assert_intact(&ring, &record, coming.next().unwrap());
        }
        reader.release(&ring, record.after);
    }
    writing.join().unwrap();
}
