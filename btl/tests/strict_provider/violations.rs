//! The stand-in does catch what breaks its rules.

use std::pin::{Pin, pin};
use std::ptr::{self, slice_from_raw_parts_mut};

use bytelane_fabric::{
    Access, AddressVector, Buffer, CompletionQueue, Context, Domain, Endpoint, Posted, Query,
    Region, Waiting,
};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use crate::MIB;
use crate::conformance::talk_on_eight_devices;
use crate::registration::{round_trip, with_window};
use crate::shim::caught;

const PAGE: usize = 4096;

/// The transport breaks any rule that it is not told of.
#[test]
fn each_demand_is_enforced() {
    for (rule, complaint) in [
        ("local", "a local buffer has no valid descriptor"),
        ("virt_addr", "a range is outside its region"),
        ("key_size=4", "a key is too long"),
        ("max_msg_size=70000", "a transfer exceeds max_msg_size"),
        ("inject_size=0", "a message exceeds inject_size"),
        ("auth_key=1", "the authorization key is wrong"),
    ] {
        caught(&format!("efa unannounced {rule}"), complaint, || {
            with_window(MIB, |_, device, window| round_trip(device, window));
        });
    }
    caught("efa unannounced contexts=4", "more endpoints than contexts", talk_on_eight_devices);
}

fn endpoint() -> Endpoint {
    let domain = Domain::open(&Query::new().offers().unwrap()[0]).unwrap();
    let peers = AddressVector::open(&domain).unwrap();
    let queue = CompletionQueue::open(&domain, 0, Waiting::Poll).unwrap();
    Endpoint::open(&domain, &peers, &queue).unwrap()
}

fn page() -> *mut [u8] {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: it is a new mapping.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), PAGE, access, MapFlags::PRIVATE) };
    slice_from_raw_parts_mut(start.unwrap().cast(), PAGE)
}

fn register(endpoint: &Endpoint, memory: *mut [u8]) -> Region {
    // SAFETY: nothing is ever sent, so the provider touches no memory.
    unsafe { Region::register(endpoint, memory, Access::Local, 1) }.unwrap()
}

fn receive(endpoint: &Endpoint, into: Buffer, context: Pin<&Context>) {
    // SAFETY: as above, except for the context, which every caller keeps.
    assert_eq!(unsafe { endpoint.receive(into, context) }, Ok(Posted::Accepted));
}

fn receive_into(endpoint: &Endpoint, region: &Region) {
    receive(endpoint, region.buffer(0..8).unwrap(), Pin::static_ref(Box::leak(Box::default())));
}

#[test]
fn a_context_is_the_providers_while_in_flight() {
    caught("efa context2", "a context is missing or already in flight", || {
        let (context, endpoint) = (pin!(Context::new()), endpoint());
        (0..2).for_each(|_| receive(&endpoint, Buffer::unregistered(page()), context.as_ref()));
    });
    caught("psm3 context2", "a context changed in flight", || {
        let (mut context, endpoint) = (pin!(Context::new()), endpoint());
        receive(&endpoint, Buffer::unregistered(page()), context.as_ref());
        context.set(Context::new());
        drop(endpoint);
    });
}

#[test]
fn a_region_serves_one_endpoint_between_its_enabling_and_its_close() {
    let too_early = "a region was used before it was bound and enabled";
    caught("cxi unannounced endpoint", too_early, || {
        let endpoint = endpoint();
        receive_into(&endpoint, &register(&endpoint, page()));
    });
    caught("cxi endpoint local", "a descriptor is another endpoint's", || {
        receive_into(&endpoint(), &register(&endpoint(), page()));
    });
    caught("efa local", "a region was closed while an operation used it", || {
        let endpoint = endpoint();
        receive_into(&endpoint, &register(&endpoint, page()));
    });
}

#[test]
fn a_registration_may_not_outlive_its_memory() {
    caught("efa allocated", "a region's memory is not mapped", || {
        let (endpoint, memory) = (endpoint(), page());
        let region = register(&endpoint, memory);
        // SAFETY: nothing reads the page.
        unsafe { libc::munmap(memory.cast(), PAGE) };
        drop(region);
    });
}

#[test]
fn a_cache_does_not_see_memory_go() {
    caught("cxi foreign_monitor", "the cache has served a registration that may be stale", || {
        let (endpoint, memory) = (endpoint(), page());
        (0..2).for_each(|_| drop(register(&endpoint, memory)));
    });
}
