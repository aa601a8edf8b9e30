//! Polls the devices, and turns their events into Open MPI's callbacks.

use std::ffi::c_int;

use bytelane::raw::{Completion, Device, Event, Glance, Message};
use bytelane::{Error, Peer};

use crate::btl::fragment::Fragment;
use crate::btl::module;
use crate::btl::rma::TRANSFER_MARK;
use crate::lane::Lane;
use crate::lock::{Guard, Lock};
use crate::opal::*;
use crate::runtime::runtime;
use crate::{exits, finalize, pml, version};

/// Events per lane and call, so that the other lanes and components get their turn.
const BURST: c_int = 32;

/// Returns how many things happened. An oversubscribed rank yields its core if none did.
///
/// Both components give Open MPI this one function, which then calls it once.
pub(crate) extern "C" fn progress() -> c_int {
    // Programs call `MPI_Test` in their inner loops, and nearly always find nothing.
    let is_idle = runtime().only_lane().and_then(Lock::try_lock).is_some_and(
        #[inline(always)]
        |mut lane| lane.was_idle && lane.sent.is_empty() && lane.device.is_idle(),
    );
    if is_idle && !exits::any() { 0 } else { poll_lanes() }
}

#[inline(never)]
fn poll_lanes() -> c_int {
    // Another thread that holds a lane will be back to poll it, and so will this one.
    let mut events = 0;
    for lock in runtime().open_lanes() {
        let Some(lane) = lock.try_lock().filter(|lane| !lane.skips_polls) else { continue };
        events +=
            if pml::is_serving() { poll_for_pml(lock, lane) } else { poll_for_ob1(lock, lane) };
    }
    if exits::any() {
        exits::watch(events > 0);
    }
    events
}

#[inline(never)]
pub(crate) fn poll_for_pml<'a>(lock: &'a Lock<Lane>, mut lane: Guard<'a, Lane>) -> c_int {
    if lane.was_idle {
        lane.accept_held_up_messages();
    }
    poll(
        lock,
        lane,
        #[inline(always)]
        |device| device.glance_matched(),
        // SAFETY: only the PML posts receives.
        #[inline(always)]
        |lane, completion| unsafe { pml::finish(lane, completion) },
    )
}

#[inline(always)]
fn poll_for_ob1<'a>(lock: &'a Lock<Lane>, lane: Guard<'a, Lane>) -> c_int {
    poll(
        lock,
        lane,
        #[inline(always)]
        |device| device.glance(),
        #[inline(always)]
        |lane, message| deliver(lock, lane, message),
    )
}

/// `glance` finds the commonest kind of event, which `take` acts on.
#[inline(always)]
fn poll<'a, E>(
    lock: &'a Lock<Lane>,
    mut lane: Guard<'a, Lane>,
    mut glance: impl FnMut(&mut Device) -> Glance<E>,
    mut take: impl FnMut(Guard<'a, Lane>, E) -> Guard<'a, Lane>,
) -> c_int {
    // A message that was waited for is likely to be alone, and its receiver to be in a hurry.
    let budget = if lane.was_idle { 1 } else { BURST };
    let mut events = 0;
    while events < budget {
        lane = match glance(&mut lane.device) {
            Glance::Message(event) => take(lane, event),
            Glance::Nothing => break,
            Glance::Poll => return events + poll_slowly(lock, lane, budget),
        };
        events += 1;
    }
    lane.was_idle = events == 0;
    if lane.sent.is_empty() { events } else { events + finish_sent(lock, lane) }
}

#[inline(never)]
fn poll_slowly<'a>(lock: &'a Lock<Lane>, mut lane: Guard<'a, Lane>, budget: c_int) -> c_int {
    let mut events = 0;
    loop {
        // What has ended already costs nothing to find, and one `MPI_Test` should see all of it.
        let ended = lane.device.take_completion(|it| it.result.is_ok()).map(Event::Completion);
        let Some(event) = ended.or_else(|| (events < budget).then(|| lane.device.poll())?) else {
            break;
        };
        lane = handle(lock, lane, event);
        events += 1;
    }
    lane.was_idle = events == 0;
    events + finish_sent(lock, lane)
}

#[inline(always)]
fn deliver<'a>(lock: &'a Lock<Lane>, lane: Guard<'a, Lane>, message: Message) -> Guard<'a, Lane> {
    drop(lane);
    let tag = message.tag();
    let handlers = &raw const mca_btl_base_active_message_trigger;
    // SAFETY: Open MPI fills the table before it adds any process.
    let handler = unsafe { (*handlers).get(usize::from(tag)).copied() };
    // SAFETY: it is the tag's handler, the message has not been released, and no lane is locked.
    let delivered = handler.and_then(|it| unsafe { version::deliver(it, &message, lock) });
    delivered.unwrap_or_else(|| fail_on_tag(tag));
    let mut lane = lock.lock();
    // SAFETY: it came from this device, and Open MPI has copied what it wants.
    unsafe { lane.device.release(message) };
    lane
}

#[cold]
fn fail_on_tag(tag: u16) -> ! {
    runtime().fail(&Error::Malformed(format!("message, with the unknown tag {tag}")))
}

fn handle<'a>(lock: &'a Lock<Lane>, mut lane: Guard<'a, Lane>, event: Event) -> Guard<'a, Lane> {
    let error = match event {
        Event::Message(message) => return deliver(lock, lane, message),
        Event::Completion(completion) if pml::owns(completion.context) => {
            // SAFETY: the PML owns it.
            return unsafe { pml::finish(lane, completion) };
        }
        // It never completes, since a session that outlives `MPI_Finalize` would trust its bytes.
        Event::Completion(Completion { context, result: Err(_), .. })
            if context & TRANSFER_MARK != 0 && finalize::has_begun() =>
        {
            return lane;
        }
        Event::Completion(Completion { context, result, .. }) => {
            match finalize::excuse(result, 0) {
                Ok(value) => return complete(lock, lane, context, value),
                Err(error) => error,
            }
        }
        Event::PeerGone(peer, error) if matters(&mut lane, peer, &error) => {
            if error.is_peer_exit() {
                exits::note(lane.device.peer_name(peer).process, error);
                return lane;
            }
            error
        }
        Event::Fault(error) if !finalize::has_begun() => error,
        _ => return lane,
    };
    drop(lane);
    runtime().fail(&error)
}

/// A process of another job may have disconnected, so its death matters only if something fails.
fn matters(lane: &mut Lane, peer: Peer, error: &Error) -> bool {
    let same_job = lane.device.peer_name(peer).process.job == lane.device.name().process.job;
    same_job && !matches!(error, Error::PeerLeft { .. }) && !finalize::has_begun()
}

fn complete<'a>(
    lock: &'a Lock<Lane>,
    mut lane: Guard<'a, Lane>,
    context: u64,
    value: u64,
) -> Guard<'a, Lane> {
    if context & TRANSFER_MARK == 0 {
        return finish_send(lock, lane, context as *mut Fragment);
    }
    let transfer = lane.transfers.remove((context >> 1) as usize);
    drop(lane);
    // SAFETY: it is complete, and the lane is unlocked.
    unsafe { transfer.finish(value) };
    lock.lock()
}

#[inline(never)]
fn finish_sent<'a>(lock: &'a Lock<Lane>, mut lane: Guard<'a, Lane>) -> c_int {
    for finished in 0..BURST {
        let Some(fragment) = lane.sent.pop_front() else { return finished };
        lane = finish_send(lock, lane, fragment);
    }
    BURST
}

fn finish_send<'a>(
    lock: &'a Lock<Lane>,
    lane: Guard<'a, Lane>,
    fragment: *mut Fragment,
) -> Guard<'a, Lane> {
    drop(lane);
    // SAFETY: the fragment was sent, and is ours until the callback, which may free it if it is not
    // marked as ours to free.
    unsafe {
        let ours = (*fragment).has_flag(MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
        if let Some(callback) = (*fragment).descriptor.des_cbfunc {
            callback(
                module::messages((*(*fragment).endpoint).is_remote),
                (*fragment).endpoint.cast_mut().cast(),
                fragment.cast(),
                OPAL_SUCCESS,
            );
        }
        let mut lane = lock.lock();
        if ours {
            lane.recycle(fragment);
        }
        lane
    }
}
