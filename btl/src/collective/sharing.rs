//! How a host's ranks come to share their boards.
//!
//! The first makes a file, which the others open through `/proc`. They use it only if all of them
//! could. It then has no name and no descriptor, so it goes with its last mapping.

use std::ops::Deref;
use std::os::fd::{AsRawFd, OwnedFd};
use std::{process, slice};

use rustix::process::{Resource, getrlimit};
use zerocopy::native_endian::{I32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::commons::Permit;
use super::exchange::{Exchange, PIECE};
use super::slots::Board;
use crate::base::error::Doing;
use crate::sys::mapping::{self, Mapping};
use crate::{Error, Result, sys};

/// With the status they fill a page, which is all that short collectives touch.
const SLOTS: usize = 62;

type GroupBoard = Board<SLOTS, { 4 * PIECE }>;

/// Under `ulimit -v`, a group's boards may take this share of it.
const SHARE_OF_ADDRESSES: u64 = 256;

pub(super) struct Boards {
    mapping: Mapping,
    count: usize,
    _permit: Permit,
}

impl Deref for Boards {
    type Target = [GroupBoard];

    #[inline(always)]
    fn deref(&self) -> &[GroupBoard] {
        // SAFETY: the mapping is page-aligned and that long. A board is only atomics and cells of
        // bytes, so any contents are valid and other processes may change them.
        unsafe { slice::from_raw_parts(self.mapping.start().cast(), self.count) }
    }
}

/// Where to find the file. All zeros leads to none.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Offer {
    pid: I32,
    fd: I32,
    /// Part of its name, since the pid may be a stranger's in another namespace.
    token: U64,
}

impl Offer {
    fn name(&self) -> String {
        format!("bytelane-slots-{:016x}", self.token.get())
    }

    fn make(count: usize) -> Result<(Self, OwnedFd)> {
        let (len, token) = (count * size_of::<GroupBoard>(), U64::from_bytes(sys::random()?));
        let offer = Self { pid: (process::id() as i32).into(), token, ..Self::default() };
        let file = mapping::create_file(&offer.name())?;
        mapping::grow_file(&file, len).doing("create shared slots")?;
        mapping::is_accounting_strict().then(|| mapping::reserve(&file, 0..len)).transpose()?;
        Ok((Self { fd: file.as_raw_fd().into(), ..offer }, file))
    }

    fn map(&self, count: usize, permit: Permit) -> Result<Boards> {
        let len = count * size_of::<GroupBoard>();
        let file = mapping::open_of_process(self.pid.get(), self.fd.get(), &self.name());
        let file = file.ok_or_else(|| refusal("their file cannot be opened through /proc"))?;
        Ok(Boards { mapping: Mapping::checked(file, 0..len)?, count, _permit: permit })
    }
}

fn refusal(why: &str) -> Error {
    Error::System(why.into())
}

fn afford(count: usize, permit: Option<Permit>) -> Result<Permit> {
    let len = (count * size_of::<GroupBoard>()) as u64;
    match getrlimit(Resource::As).current {
        Some(limit) if len > limit / SHARE_OF_ADDRESSES => Err(refusal("`ulimit -v` is tight")),
        _ => permit.ok_or_else(|| refusal("too many others have them")),
    }
}

/// Gives all `members` the boards, or none of them.
pub(super) async fn agree(
    exchange: &mut Exchange<'_>,
    members: &[u32],
    permit: Option<Permit>,
) -> super::Result<Option<Boards>> {
    let say = |error: &Error| tracing::info!("a communicator gets no shared slots: {error}");
    let (count, permit) = (members.len(), afford(members.len(), permit));
    let (first, others) = (members[0], &members[1..]);
    let (offered, verdict) = (exchange.allocate(size_of::<Offer>())?, exchange.allocate(1)?);
    if exchange.rank != first {
        exchange.receive_message(first, offered)?;
        exchange.flush().await?;
        let offer = Offer::read_from_bytes(&offered.to_vec()).expect("it has that length");
        let boards = permit.and_then(|permit| offer.map(count, permit)).inspect_err(say).ok();
        let answer = exchange.allocate(1)?;
        answer.write(&[boards.is_some().into()]);
        exchange.send(first, answer)?;
        exchange.receive_message(first, verdict)?;
        exchange.flush().await?;
        return Ok(boards.filter(|_| verdict.to_vec() == [1]));
    }

    let made = permit.and_then(|permit| {
        let (offer, file) = Offer::make(count)?;
        Ok(((offer.map(count, permit)?, offer), file))
    });
    // The file stays open until the others have answered.
    let (made, _file) = made.inspect_err(say).ok().unzip();
    let (boards, offer) = made.unzip();
    offered.write(offer.unwrap_or_default().as_bytes());
    let answers = exchange.allocate(others.len())?;
    for (index, &member) in others.iter().enumerate() {
        exchange.send(member, offered)?;
        exchange.receive_message(member, answers.piece(index, 1))?;
    }
    exchange.flush().await?;
    let boards = boards.filter(|_| !answers.to_vec().contains(&0));
    verdict.write(&[boards.is_some().into()]);
    others.iter().try_for_each(|&member| exchange.send(member, verdict))?;
    exchange.flush().await.map(|()| boards)
}
