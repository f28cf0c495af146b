//! What the two ends of a connection tell each other, and the path that they agree on.

use std::net::Ipv6Addr;

use uct_core::{Error, Malformed, Result};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::Port;
use super::partition::Pkey;
use super::port::Fabric;
use super::sys::{IBV_MTU_256, IBV_MTU_4096, ibv_mtu};

/// The largest number of a queue pair or a packet.
pub(super) const MAX_24_BITS: u32 = (1 << 24) - 1;

/// Where a queue pair is, and what its port can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QpAddress {
    pub(super) gid: Ipv6Addr,
    pub(super) number: u32,
    pub(super) first_packet: u32,
    pub(super) lid: u16,
    fabric: Fabric,
    mtu: ibv_mtu,
    read_depth: u8,
    needs_global_route: bool,
    pkey: Pkey,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Packed {
    gid: [u8; 16],
    number: U32,
    first_packet: U32,
    lid: U16,
    fabric: u8,
    mtu: u8,
    read_depth: u8,
    needs_global_route: u8,
    pkey: U16,
    zeros: [u8; 8],
}

/// What both ends of a connection work out alike.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Path {
    pub(super) mtu: ibv_mtu,
    pub(super) read_depth: u8,
    /// Whether packets are routed by GID, and not by LID alone.
    pub(super) global: bool,
}

impl QpAddress {
    pub(super) fn new(port: &Port, number: u32, first_packet: u32) -> Self {
        let &Port { lid, mtu, read_depth, needs_global_route, pkey, ref gid, .. } = port;
        let (gid, fabric) = (gid.address, gid.fabric);
        Self { gid, number, first_packet, lid, fabric, mtu, read_depth, needs_global_route, pkey }
    }

    pub(crate) fn to_bytes(self) -> [u8; 40] {
        transmute!(Packed {
            gid: self.gid.octets(),
            number: self.number.into(),
            first_packet: self.first_packet.into(),
            lid: self.lid.into(),
            fabric: self.fabric as u8,
            mtu: self.mtu as u8,
            read_depth: self.read_depth,
            needs_global_route: self.needs_global_route.into(),
            pkey: self.pkey.0.into(),
            zeros: [0; 8],
        })
    }

    /// Reads what a peer sent.
    pub(crate) fn from_bytes(bytes: &[u8; 40]) -> Result<Self> {
        const CORRUPT: Error = Error::BadAddress(Malformed::Corrupt);
        let packed: Packed = transmute!(*bytes);
        let fabrics = [Fabric::InfiniBand, Fabric::RoceV1, Fabric::RoceV2];
        let address = Self {
            gid: packed.gid.into(),
            number: packed.number.get(),
            first_packet: packed.first_packet.get(),
            lid: packed.lid.get(),
            fabric: fabrics.into_iter().find(|&fabric| fabric as u8 == packed.fabric).ok_or(CORRUPT)?,
            mtu: packed.mtu.into(),
            read_depth: packed.read_depth,
            needs_global_route: packed.needs_global_route == 1,
            pkey: Pkey(packed.pkey.get()),
        };
        // Queue pairs 0 and 1 manage the fabric.
        let valid = (2..=MAX_24_BITS).contains(&address.number)
            && address.first_packet <= MAX_24_BITS
            && (IBV_MTU_256..=IBV_MTU_4096).contains(&address.mtu)
            && address.read_depth > 0
            && !(address.gid.is_unspecified() || address.gid.is_multicast())
            && address.to_bytes() == *bytes;
        if valid { Ok(address) } else { Err(CORRUPT) }
    }

    pub(super) fn path_to(&self, peer: &Self) -> Result<Path> {
        let is_ipv4 = |end: &Self| end.gid.to_ipv4_mapped().is_some();
        let on_ethernet = self.fabric != Fabric::InfiniBand;
        if on_ethernet != (peer.fabric != Fabric::InfiniBand) {
            Err(Error::Unreachable("one port is on InfiniBand and the other on Ethernet; set UCT_IB_DEVICE"))
        } else if self.fabric != peer.fabric {
            Err(Error::Unreachable("one GID is RoCE v1 and the other RoCE v2; set UCT_IB_GID_INDEX"))
        } else if is_ipv4(self) != is_ipv4(peer) {
            Err(Error::Unreachable("one GID is IPv4 and the other IPv6; set UCT_IB_GID_INDEX"))
        } else if !self.pkey.reaches(peer.pkey) {
            Err(Error::Unreachable(
                "the ports use different partitions, or both are limited members; set UCT_IB_PKEY",
            ))
        } else {
            Ok(self.path_with(peer))
        }
    }

    /// The same, without the checks.
    pub(super) fn path_with(&self, peer: &Self) -> Path {
        let subnet = |end: &Self| end.gid.to_bits() >> 64;
        let needed = self.needs_global_route || peer.needs_global_route;
        Path {
            mtu: self.mtu.min(peer.mtu),
            read_depth: self.read_depth.min(peer.read_depth),
            global: self.fabric != Fabric::InfiniBand || needed || subnet(self) != subnet(peer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::RC;
    use crate::verbs::sys::IBV_MTU_1024;

    fn end(fabric: Fabric, gid: &str) -> QpAddress {
        let (gid, mtu) = (gid.parse().unwrap(), IBV_MTU_4096);
        QpAddress {
            gid,
            number: 0x030201,
            first_packet: 9,
            lid: 7,
            fabric,
            mtu,
            read_depth: 16,
            needs_global_route: false,
            pkey: Pkey(0xffff),
        }
    }

    #[test]
    fn both_ends_take_the_smaller_mtu_and_read_depth() {
        let large = QpAddress { read_depth: 4, ..end(Fabric::RoceV2, "::ffff:192.0.2.1") };
        let small = QpAddress { mtu: IBV_MTU_1024, ..end(Fabric::RoceV2, "::ffff:192.0.2.2") };
        assert_eq!(large.path_to(&small), Ok(Path { mtu: IBV_MTU_1024, read_depth: 4, global: true }));
        assert_eq!(large.path_to(&small), small.path_to(&large));
    }

    #[test]
    fn infiniband_routes_by_gid_only_where_it_must() {
        let here = end(Fabric::InfiniBand, "fe80::1");
        let global = |peer| here.path_to(&peer).unwrap().global;
        assert!(!global(end(Fabric::InfiniBand, "fe80::2")));
        assert!(global(end(Fabric::InfiniBand, "fec0:0:0:1::2")));
        assert!(global(QpAddress { needs_global_route: true, ..here }));
    }

    #[test]
    fn ends_that_cannot_talk_say_why() {
        let here = end(Fabric::RoceV2, "::ffff:192.0.2.1");
        for (peer, reason) in [
            (end(Fabric::InfiniBand, "fe80::1"), "InfiniBand"),
            (end(Fabric::RoceV1, "::ffff:192.0.2.2"), "RoCE v1"),
            (end(Fabric::RoceV2, "2001:db8::2"), "IPv6"),
        ] {
            assert!(here.path_to(&peer).unwrap_err().to_string().contains(reason));
        }
    }

    #[test]
    fn bytes_are_those_of_version_2_and_checked() {
        let address = end(Fabric::RoceV2, "2001:db8::1");
        let bytes = address.to_bytes();
        assert_eq!((QpAddress::from_bytes(&bytes), &bytes[..]), (Ok(address), &RC.get("address")[16..]));
        for (at, value) in [(0, 0xff), (19, 1), (23, 1), (26, 0), (27, 0), (27, 6), (28, 0), (29, 2), (39, 1)]
        {
            let mut bad = bytes;
            bad[at] = value;
            assert_eq!(QpAddress::from_bytes(&bad), Err(Error::BadAddress(Malformed::Corrupt)), "byte {at}");
        }
    }
}
