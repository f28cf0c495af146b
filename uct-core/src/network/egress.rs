//! Asks the kernel which interface packets leave by, as `ip route get` does.

use std::net::IpAddr;

use nix::net::if_::if_indextoname;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};
use ucs::os::PrivateFd;

/// The lengths of `nlmsghdr`, `rtmsg` and `rtattr`.
const HEADER: usize = 16;
const ROUTE: usize = 12;
const ATTRIBUTE: usize = 4;

/// The name of the interface for packets from our address `from` to `to`.
pub(super) fn interface(from: IpAddr, to: IpAddr) -> Option<String> {
    let open = || socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None);
    let (socket, mut reply) = (PrivateFd::open(open).ok()?, [0; 1024]);
    send(&socket, &request(from, to), SendFlags::DONTWAIT).ok()?;
    // The kernel answers before `send` returns.
    let (len, _) = recv(&socket, &mut reply, RecvFlags::DONTWAIT).ok()?;
    if_indextoname(index_in(&reply[..len])?).ok()?.into_string().ok()
}

fn request(from: IpAddr, to: IpAddr) -> Vec<u8> {
    let (family, bits) = if to.is_ipv4() { (libc::AF_INET, 32) } else { (libc::AF_INET6, 128) };
    let mut body = vec![family as u8, bits, bits];
    body.resize(ROUTE, 0);
    for (kind, ip) in [(libc::RTA_SRC, from), (libc::RTA_DST, to)] {
        let octets = match ip {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        body.extend([(ATTRIBUTE + octets.len()) as u16, kind].map(u16::to_ne_bytes).as_flattened());
        body.extend(octets);
    }
    let len = ((HEADER + body.len()) as u32).to_ne_bytes();
    let kind_and_flags = [libc::RTM_GETROUTE, libc::NLM_F_REQUEST as u16].map(u16::to_ne_bytes);
    [&len, kind_and_flags.as_flattened(), &[0; 8], &body].concat()
}

fn index_in(reply: &[u8]) -> Option<u32> {
    let u16_at = |at: usize| Some(u16::from_ne_bytes(*reply.get(at..)?.first_chunk()?));
    let mut at = (u16_at(4)? == libc::RTM_NEWROUTE).then_some(HEADER + ROUTE)?;
    while u16_at(at + 2)? != libc::RTA_OIF {
        at += usize::from(u16_at(at)?).max(ATTRIBUTE).next_multiple_of(4);
    }
    Some(u32::from_ne_bytes(*reply.get(at + ATTRIBUTE..)?.first_chunk()?))
}
