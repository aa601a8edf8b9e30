//! The names of endpoints on IP networks, which are `sockaddr_in` or `sockaddr_in6`.

use std::net::{IpAddr, SocketAddr};

pub(crate) fn parse(name: &[u8]) -> Option<SocketAddr> {
    let ip: IpAddr = match u16::from_ne_bytes(*name.first_chunk()?).into() {
        libc::AF_INET => (*name.get(4..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => (*name.get(8..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes([name[2], name[3]])))
}

pub(crate) fn of(address: SocketAddr) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    let family = |family: i32| (family as u16).to_ne_bytes();
    match address.ip() {
        IpAddr::V4(ip) => [&family(libc::AF_INET)[..], &port, &ip.octets(), &[0; 8]].concat(),
        IpAddr::V6(ip) => {
            [&family(libc::AF_INET6)[..], &port, &[0; 4], &ip.octets(), &[0; 4]].concat()
        }
    }
}
