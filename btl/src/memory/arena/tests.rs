use rustix::param::page_size;

use super::view::Access;
use super::*;

const MIB: usize = 1 << 20;

fn arena_and_view() -> (Arc<Arena>, View) {
    let arena = Arc::new(Arena::new(Arc::default()).unwrap());
    let view = View::new(Handle::new(arena.files()).unwrap().into());
    (arena, view)
}

fn is_zeros(extent: &Extent) -> bool {
    // SAFETY: nothing else is using it.
    unsafe { &*extent.memory() }.iter().all(|&byte| byte == 0)
}

/// Releases it as if no other test had forked meanwhile.
fn release(mut extent: Extent) {
    extent.forks = fork::count();
}

#[test]
fn the_file_is_as_long_as_the_peak_needs_whatever_the_sizes_and_a_peer_maps() {
    let (arena, mut view) = arena_and_view();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let extent = arena.allocate(random.usize(1..MIB), Purpose::Region).unwrap();
        view.with(extent.start(), 1, drop).unwrap();
        release(extent);
    }
    let len = fstat(&arena.data).unwrap().st_size as usize;
    assert!(len < 8 * MIB, "{len} bytes");
}

#[test]
fn a_late_put_reaches_no_later_extent() {
    let (arena, mut view) = arena_and_view();
    let first = arena.allocate(MIB, Purpose::Region).unwrap();
    let (start, range) = (first.start(), first.lease.range.clone());
    let late_put = |place: *mut u8| {
        release(first);
        let second = arena.allocate(MIB, Purpose::Region).unwrap();
        // SAFETY: the view vouches for it.
        unsafe { place.write_bytes(1, MIB) };
        second
    };
    let Access { value: second, intact } = view.with(start, MIB, late_put).unwrap();
    assert!(!intact && is_zeros(&second));

    let third = arena.allocate(MIB, Purpose::Region).unwrap();
    assert!(third.lease.range == range && is_zeros(&third));
    let stale = Remote { key: start.key, ..third.start() };
    assert_eq!(view.with(stale, 1, drop).err(), Some(Miss::NoSuchRange));
}

#[test]
fn an_extent_with_a_malformed_entry_is_not_mapped() {
    let (arena, _) = arena_and_view();
    let extent = arena.allocate(64, Purpose::Region).unwrap();
    let (start, page) = (extent.start(), page_size() as u64);
    let is_mapped = |[offset, address, len]: [u64; 3]| {
        extent.lease.entry.publish(start.key, Place { offset, address, len });
        View::new(Handle::new(arena.files()).unwrap().into()).with(start, 8, drop).is_ok()
    };
    assert!(is_mapped([page, start.address, 64]));
    for place in [
        [page, start.address, page + 1],
        [page, start.address, u64::MAX],
        [page, start.address - 1, 64],
        [2 * page, start.address, 64],
        [page + 1, start.address, 64],
    ] {
        assert!(!is_mapped(place), "{place:?}");
    }
    assert!(!extent.lease.entry.is_pinned());
}
