//! Values of any type, by serde. The format is CBOR, which suits every `Deserialize`.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::element::Element;
use super::{Comm, Status, moves};
use crate::memory::Memory;
use crate::{Error, Result, Tag};

/// With the `serde` feature, for values that are not [`Plain`](super::Plain). Both ends name one type.
impl Comm {
    /// [`send`](Self::send), for one value.
    pub fn send_value<T: Serialize>(&self, to: u32, tag: Tag, value: &T) -> Result<()> {
        let bytes = encode(value)?;
        // SAFETY: they outlast the call.
        unsafe {
            self.context.send((to, tag), Element::serialized::<T>(), Memory::on_host(&*bytes))
        }
    }

    /// Receives what [`send_value`](Self::send_value) has sent.
    pub fn recv_value<T: DeserializeOwned>(
        &self,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<(T, Status)> {
        let wanted = (from.into(), tag.into());
        let (bytes, status) = self.context.receive_vec(wanted, Element::serialized::<T>())?;
        Ok((decode(&bytes)?, status))
    }

    /// Gives every rank the root's `value`. The others' is ignored.
    pub fn broadcast_value<T: Serialize + DeserializeOwned>(
        &self,
        root: u32,
        value: T,
    ) -> Result<T> {
        let is_root = self.rank() == root;
        let bytes =
            (if is_root { encode(&value)? } else { Vec::new() }, Element::serialized::<T>());
        let bytes = self.take_turn(async |turn| moves::broadcast(turn, root, bytes).await)?;
        if is_root { Ok(value) } else { decode(&bytes) }
    }

    /// Gives every rank's `value` to all.
    pub fn all_gather_values<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let (own, element) = (encode(value)?, Element::serialized::<T>());
        let all = self.take_turn(async |turn| moves::all_gather(turn, (&own, element)).await)?;
        all.parts().map(decode).collect()
    }
}

fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(|cause| refusal::<T>("serialize", cause))?;
    Ok(bytes)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    ciborium::from_reader(bytes).map_err(|cause| refusal::<T>("deserialize", cause))
}

fn refusal<T>(action: &str, cause: impl std::fmt::Display) -> Error {
    let remedy = "check its serde attributes, and nest it at most 256 deep";
    Error::Invalid(format!("cannot {action} a `{}`: {cause}; {remedy}", type_name::<T>()))
}
