//! What a request or a probe needs of other ranks, in the monitor's terms.

use std::ffi::c_int;

use bytelane::raw::Pending;
use bytelane_status::{Deed, Need, Peer};

use super::communicator::Communicator;
use super::request::Request;
use crate::opal::*;

/// Open MPI's own collectives use the tags from -10 down, in this order. Non-blocking ones come after.
const COLLECTIVES: [&str; 17] = [
    "allgather",
    "allgatherv",
    "allreduce",
    "alltoall",
    "alltoallv",
    "alltoallw",
    "barrier",
    "broadcast",
    "exscan",
    "gather",
    "gatherv",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_block",
    "scan",
    "scatter",
    "scatterv",
];
const FIRST_TAG: c_int = -10;

/// # Safety
/// `request` must be live and pending, and no lane may be locked.
pub(super) unsafe fn of_request(request: *mut ompi_request_t) -> Need {
    // SAFETY: the caller's promise. A request of these kinds retains its communicator.
    unsafe {
        let communicator = || Communicator::of((*request).req_mpi_object.comm);
        match (*request).req_type {
            OMPI_REQUEST_PML => match Request::from_ompi(request).pending() {
                Some(Pending::Receive(pattern, len)) => Need {
                    bytes: Some(len as u64),
                    ..of_receive(communicator(), pattern.source, pattern.tag)
                },
                Some(Pending::Other(need)) => {
                    let peer = if let Peer::Rank(rank, _) = need.peer {
                        Peer::Rank(rank, 0)
                    } else {
                        need.peer
                    };
                    let need = Need { peer, ..need };
                    if need.deed == Deed::Send {
                        // Only the status has the tag and length of a short send.
                        let ompi_status_public_t { MPI_TAG: tag, _ucount: len, .. } =
                            (*request).req_status;
                        on(communicator(), Need { tag: Some(tag), bytes: Some(len as u64), ..need })
                    } else {
                        need
                    }
                }
                None => Need::new(Deed::Transfer, Peer::Unknown),
            },
            // Any member that polls may move it on.
            OMPI_REQUEST_COLL
                if !(*request).req_mpi_object.comm.is_null() && !communicator().is_inter() =>
            {
                let deed =
                    Deed::Collective { name: "a non-blocking collective".into(), signature: None };
                on(communicator(), Need::new(deed, Peer::Any))
            }
            _ => Need::new(Deed::Other("a request that is not a message's".into()), Peer::Unknown),
        }
    }
}

pub(super) fn of_receive(
    communicator: &Communicator,
    source: Option<u32>,
    tag: Option<i32>,
) -> Need {
    let peer = source.map_or(Peer::Any, |rank| communicator.status_peer(rank));
    on(communicator, Need { tag, ..Need::new(Deed::Receive, peer) })
}

fn on(communicator: &Communicator, need: Need) -> Need {
    let need = Need { communicator: Some(communicator.describe()), ..need };
    let Some(tag @ ..0) = need.tag else { return need };
    let place = usize::try_from(FIRST_TAG - tag.max(FIRST_TAG - c_int::from(u8::MAX))).ok();
    let name = place.and_then(|place| COLLECTIVES.get(place)).unwrap_or(&"a collective");
    Need {
        deed: Deed::Collective { name: (*name).into(), signature: None },
        tag: None,
        bytes: None,
        ..need
    }
}
