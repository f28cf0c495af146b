//! A worker's address: its id, and then each open transport's name, risk and own address.

use uct_core::transport::{open_address, seal_address};

use super::Worker;
use super::lanes::Lane;
use crate::{Error, Malformed, Result, Transport};

/// One way to reach a worker.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Door {
    pub(super) lane: Lane,
    /// On this transport, a peer's crash can take its worker down.
    pub(super) is_risky: bool,
    pub(super) address: Vec<u8>,
}

pub(super) fn seal(id: u64, doors: impl IntoIterator<Item = Door>) -> Vec<u8> {
    let mut body = id.to_le_bytes().to_vec();
    for door in doors {
        for field in [door.lane.name().as_bytes(), &[door.is_risky.into()], &door.address] {
            body.extend(u16::try_from(field.len()).expect("an address is under 64 KiB").to_le_bytes());
            body.extend(field);
        }
    }
    seal_address(Worker::NAME, &body)
}

/// The worker's id, and its doors. Transports that came after this build are passed over.
pub(super) fn parse(address: &[u8]) -> Result<(u64, Vec<Door>)> {
    let mut body = open_address(Worker::NAME, address)?;
    let id = body.u64().map_err(Error::BadAddress)?;
    let (mut rest, mut doors) = (body.rest(), Vec::<Door>::new());
    while !rest.is_empty() {
        let [Some(name), Some(&[risk]), Some(address)] = [(); 3].map(|()| field(&mut rest)) else {
            return Err(Error::BadAddress(Malformed::Corrupt));
        };
        let Some(lane) = Lane::ALL.into_iter().find(|lane| lane.name().as_bytes() == name) else { continue };
        if doors.iter().any(|door| door.lane == lane) {
            return Err(Error::BadAddress(Malformed::Corrupt));
        }
        doors.push(Door { lane, is_risky: risk != 0, address: address.to_vec() });
    }
    Ok((id, doors))
}

fn field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = bytes.split_off(..2)?.try_into().map(u16::from_le_bytes).ok()?;
    bytes.split_off(..len.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::ADDRESS_1;

    fn door(lane: Lane, is_risky: bool) -> Door {
        Door { lane, is_risky, address: ADDRESS_1.get(lane.name()) }
    }

    #[test]
    fn an_address_is_read_and_written_as_in_version_1() {
        let doors = || vec![door(Lane::Xpmem, true), door(Lane::Tcp, false)];
        assert_eq!(parse(&ADDRESS_1.get("auto")), Ok((0x77, doors())));
        assert_eq!(seal(0x77, doors()), ADDRESS_1.get("auto"));
    }

    #[test]
    fn a_transport_that_came_later_is_passed_over() {
        let address = ADDRESS_1.get("auto with an unknown transport");
        assert_eq!(parse(&address), Ok((0x77, vec![door(Lane::Posix, false)])));
    }
}
