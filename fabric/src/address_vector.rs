//! The table of peers.

use std::ptr;
use std::sync::Arc;

use crate::error::check;
use crate::object::{Object, call};
use crate::{Code, Domain, Error, Result, sys};

/// The longest endpoint name that is handled.
pub(crate) const MAX_NAME: usize = 256;

/// Turns endpoints' names into [`Peer`]s.
#[derive(Debug)]
pub struct AddressVector {
    pub(crate) object: Arc<Object<sys::fid_av>>,
    pub(crate) domain: Domain,
}

/// An entry of an [`AddressVector`], which means nothing to any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer(pub(crate) sys::fi_addr_t);

/// `fi_av_insert` takes no length, so a name is aligned and followed by zeroes for it.
#[repr(align(8))]
struct PaddedName([u8; MAX_NAME + 1]);

impl AddressVector {
    /// Opens an empty table, which grows as needed.
    pub fn open(domain: &Domain) -> Result<Self> {
        let mut attr = sys::fi_av_attr { type_: sys::FI_AV_TABLE, ..Default::default() };
        let raw = domain.object.raw();
        // SAFETY: the domain is open, and is kept as the parent.
        let object = unsafe {
            Object::open("fi_av_open", vec![domain.object.clone()], |out| {
                call!((*raw).ops, av_open(raw, &mut attr, out, ptr::null_mut()))
            })
        }?;
        Ok(Self { object: Arc::new(object), domain: domain.clone() })
    }

    /// Adds the endpoint whose [`name`](crate::Endpoint::name) this is. It does not connect yet.
    pub fn insert(&self, name: &[u8]) -> Result<Peer> {
        if !self.has_own_format(name) {
            return Err(Error::Invalid("the peer's name is not in this provider's address format"));
        }
        let mut padded = PaddedName([0; MAX_NAME + 1]);
        padded.0[..name.len()].copy_from_slice(name);
        let (raw, mut peer) = (self.object.raw(), sys::fi_addr_t::MAX);
        // SAFETY: the table is open, and the padding outlasts an address of any format.
        let status = unsafe {
            call!(
                (*raw).ops,
                insert(raw, padded.0.as_ptr().cast(), 1, &mut peer, 0, ptr::null_mut())
            )
        };
        match check("fi_av_insert", status)? {
            1 => Ok(Peer(peer)),
            _ => Err(Code::BAD_ADDRESS.during("fi_av_insert")),
        }
    }

    fn has_own_format(&self, name: &[u8]) -> bool {
        let offer = self.domain.offer();
        let own = offer.address();
        match offer.ip() {
            // A socket address starts with its family.
            Some(_) => name.len() == own.len() && name[..2] == own[..2],
            None => (1..=MAX_NAME).contains(&name.len()),
        }
    }
}
