//! Asks the kernel's routing table which way packets would go.

use std::io::{self, Read};
use std::net::IpAddr;

use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::route::{RouteAttribute, RouteMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use socket2::{Socket, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    /// By the interface with this index.
    Interface(u32),
    NoRoute,
    /// As in a sandbox that hides the table.
    Unknown,
}

pub(super) fn exit(from: IpAddr, to: IpAddr) -> Exit {
    match ask(from, to) {
        Ok(NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewRoute(route))) => {
            let index = route.attributes.into_iter().find_map(|attribute| match attribute {
                RouteAttribute::Oif(index) => Some(index),
                _ => None,
            });
            index.map_or(Exit::Unknown, Exit::Interface)
        }
        Ok(NetlinkPayload::Error(error)) => match -error.raw_code() {
            // The last two are for routes that prohibit, and for black holes.
            libc::ENETUNREACH | libc::EHOSTUNREACH | libc::EACCES | libc::EINVAL => Exit::NoRoute,
            _ => Exit::Unknown,
        },
        _ => Exit::Unknown,
    }
}

fn ask(from: IpAddr, to: IpAddr) -> io::Result<NetlinkPayload<RouteNetlinkMessage>> {
    let (family, bits) =
        if to.is_ipv4() { (AddressFamily::Inet, 32) } else { (AddressFamily::Inet6, 128) };
    let mut route = RouteMessage::default();
    route.header.address_family = family;
    (route.header.source_prefix_length, route.header.destination_prefix_length) = (bits, bits);
    route.attributes =
        vec![RouteAttribute::Source(from.into()), RouteAttribute::Destination(to.into())];
    let mut request = NetlinkMessage::from(RouteNetlinkMessage::GetRoute(route));
    request.header.flags = NLM_F_REQUEST;
    request.finalize();

    // The kernel answers within the send.
    let kind = Type::RAW.nonblocking();
    let mut socket = Socket::new(libc::AF_NETLINK.into(), kind, Some(libc::NETLINK_ROUTE.into()))?;
    let (mut bytes, len) = (vec![0; 4096], request.buffer_len());
    request.serialize(&mut bytes[..len]);
    socket.send(&bytes[..len])?;
    let len = socket.read(&mut bytes)?;
    Ok(NetlinkMessage::deserialize(&bytes[..len]).map_err(io::Error::other)?.payload)
}
