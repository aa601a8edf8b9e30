//! A global allocator whose large blocks local peers can map.
//!
//! They lie in one file, mapped at one address, so a peer turns an address into an offset by a
//! subtraction, and no key has to travel with it.

mod blocks;
mod file;
mod fork;
mod header;
mod pages;
mod pinning;
mod pins;
mod private;
mod snapshot;
mod view;

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::ops::Range;
use std::sync::LazyLock;

use antidote::{Mutex, MutexGuard};
use rustix::param::page_size;

use self::blocks::Blocks;
use self::pages::Pages;
pub(crate) use self::pins::Entry;
use self::private::Private;
pub(crate) use self::view::{Handle, View, find_file};

/// Shorter messages go through the rings. What the heap allocates for itself is shorter too, so it
/// never waits for its own lock.
const SMALLEST_BLOCK: usize = 32 << 10;

/// A global allocator that lets the other ranks of a node copy a `Vec` or a `Box` with `memcpy`,
/// whether it is sent through this crate or through MPI on the Open MPI component.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: bytelane::Allocator = bytelane::Allocator;
/// # assert_eq!(vec![7u8; 1 << 20][12_345], 7);
/// ```
///
/// Blocks from 32 KiB are shared memory, and all others come from [`System`]. Freed blocks go back
/// to the system, but for the latest 64 MiB. `fork` makes the blocks that are live private, so that
/// parent and child never see each other's writes. They then move like any other memory.
///
/// A block that a device may be using is copied for the child instead. With a NIC or a GPU open that
/// is every block, but on this library's own verbs only those that are registered. The child must
/// neither use nor drop such a block if another thread was writing it during the call, even under a
/// lock: its copy may be out of date.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allocator;

struct Heap {
    pages: Pages,
    blocks: Blocks,
    private: Private,
    /// The machine's memory and swap. Whether to grant more is the system's decision.
    largest_block: usize,
    /// This is a forked child, which takes no blocks and leaves the file alone.
    is_inherited: bool,
}

/// None where the system will not have it.
static HEAP: LazyLock<Option<Mutex<Heap>>> = LazyLock::new(|| {
    let (blocks, private) = Default::default();
    let machine = rustix::system::sysinfo();
    let largest_block = (machine.totalram + machine.totalswap) as usize * machine.mem_unit as usize;
    let heap = Heap { pages: Pages::new()?, blocks, private, largest_block, is_inherited: false };
    fork::watch().then(|| Mutex::new(heap))
});

/// The Open MPI component has its own copy of this crate, and looks for the heap in `MPI_Init`,
/// which may come before the program's first large block.
#[used]
// SAFETY: the section holds functions that are called once, and this one ignores their arguments.
#[unsafe(link_section = ".init_array")]
static MAKE_HEAP_IF_IN_USE: extern "C" fn() = {
    extern "C" fn allocate() {
        black_box(Vec::<u8>::with_capacity(SMALLEST_BLOCK));
    }
    allocate
};

fn heap() -> Option<MutexGuard<'static, Heap>> {
    Some(HEAP.as_ref()?.lock())
}

#[inline]
fn heap_for(layout: Layout) -> Option<MutexGuard<'static, Heap>> {
    (layout.size() >= SMALLEST_BLOCK && layout.align() <= page_size()).then(heap)?
}

/// Eight lengths to a doubling, so that a freed block is likely to fit the next request.
fn block_len(size: usize) -> usize {
    size.next_multiple_of((1 << size.ilog2() >> 3).max(page_size()))
}

impl Heap {
    /// A block, and whether it is all zeros.
    fn take(&mut self, size: usize) -> Option<(*mut u8, bool)> {
        if self.is_inherited || size > self.largest_block {
            return None;
        }
        if self.private.is_collection_due() {
            self.private.collect(&self.pages, &mut self.blocks.empty);
        }
        let len = block_len(size);
        if let Some(offset) = self.blocks.take_used(len) {
            return Some((self.pages.at(offset), false));
        }
        let offset = self.blocks.empty.take(len).or_else(|| {
            self.blocks.empty.insert(self.pages.grow(len)?);
            self.blocks.empty.take(len)
        })?;
        Some((self.pages.at(offset), true))
    }

    /// False if the block is not the heap's.
    ///
    /// # Safety
    /// It must have been allocated with this size, and never be used again.
    unsafe fn give_back(&mut self, block: *mut u8, size: usize) -> bool {
        let Some(offset) = self.pages.offset_of(block) else { return false };
        let block = offset..offset + block_len(size);
        // SAFETY: each block was given back, here or earlier.
        unsafe {
            if self.is_inherited {
                self.pages.discard(block);
            } else if self.private.holds(block.clone()) {
                self.private.give_back(&self.pages, block);
            } else {
                self.blocks.add_used(block);
                while let Some(surplus) = self.blocks.take_surplus() {
                    self.empty(surplus);
                }
            }
        }
        true
    }

    /// # Safety
    /// The block must be shared, and unused.
    unsafe fn empty(&mut self, block: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { self.pages.empty(block.clone()) };
        self.blocks.empty.insert(block);
    }
}

// SAFETY: a block of the heap is page-aligned, at least as long as asked, and in nobody else's
// hands until it is given back. Every other block is the system's, and goes back there.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = heap_for(layout).and_then(|mut heap| heap.take(layout.size()));
        // SAFETY: the caller's promise.
        block.map_or_else(|| unsafe { System.alloc(layout) }, |(block, _)| block)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let block = heap_for(layout).and_then(|mut heap| heap.take(layout.size()));
        // SAFETY: the caller's promise, and the block is ours and that long.
        unsafe {
            let Some((block, is_zeroed)) = block else { return System.alloc_zeroed(layout) };
            if !is_zeroed {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            if !heap_for(layout).is_some_and(|mut heap| heap.give_back(block, layout.size())) {
                System.dealloc(block, layout);
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let is_in_heap = heap_for(layout).is_some_and(|heap| heap.pages.offset_of(block).is_some());
        if is_in_heap && size >= SMALLEST_BLOCK && block_len(size) == block_len(layout.size()) {
            return block;
        }
        // SAFETY: the caller's promise, and the copy fits both blocks, which are apart.
        unsafe {
            // A large block that the heap could not take stays where it can be remapped.
            if !is_in_heap && (size < SMALLEST_BLOCK || layout.size() >= SMALLEST_BLOCK) {
                return System.realloc(block, layout, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
