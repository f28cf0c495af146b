//! RDMA and atomics on a peer's registered region.

use ucs::racy::Racy;
use uct_core::transport::{Direction, Fill, Grant, InFlight, Link, Part, Piece, Started, Window};
use uct_core::{Atomic, AtomicOp, Error, Refused, Result, Token};

use super::link::RcLink;
use super::send_queue::{End, Remote, Verb, Work};
use super::slots::Segment;
use crate::verbs::Atomics;

/// What a [`Grant`] says.
pub(super) struct Granted {
    pub(super) address: u64,
    pub(super) key: u32,
    /// Keeps it apart from earlier grants, since keys repeat. Its highest bit is not sent.
    pub(super) serial: u32,
    pub(super) atomics: bool,
}

impl Granted {
    pub(super) fn encode(&self) -> Grant {
        [self.address, u64::from(self.serial) << 33 | u64::from(self.atomics) << 32 | u64::from(self.key)]
    }

    fn decode([address, rest]: Grant) -> Self {
        Self { address, key: rest as u32, serial: (rest >> 33) as u32, atomics: rest >> 32 & 1 == 1 }
    }
}

/// An imported region.
#[derive(Debug)]
pub(super) struct RemoteRegion {
    pub(super) grant: Grant,
    /// That of its endpoint.
    pub(super) index: usize,
}

impl RemoteRegion {
    fn at(&self, link: &RcLink, offset: u64) -> Remote {
        let Granted { address, key, .. } = Granted::decode(self.grant);
        let key = link.outbound[self.index].new_keys.get(&self.grant).copied().unwrap_or(key);
        Remote { address: address.wrapping_add(offset), key }
    }

    fn fill_write(&self, link: &mut RcLink, offset: u64, max_len: usize, fill: Fill<'_>) -> Result<Work> {
        link.check_room(self.index, false)?;
        let (local, slot) = link.fill_slot(max_len, fill)?;
        Ok(Work::in_slot(Verb::Write(self.at(link, offset)), local, slot))
    }

    /// Pins each of `pieces` and queues its work, or else none. [`post_with`](Self::post_with) must follow, with their owner.
    fn push_pieces(
        &self,
        link: &mut RcLink,
        offset: u64,
        direction: Direction,
        pieces: impl FnOnce(&mut dyn FnMut(&Piece<'_>) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        link.check_room(self.index, false)?;
        let mut remote = self.at(link, offset);
        let verb = if direction == Direction::Put { Verb::Write } else { Verb::Read };
        let longest = link.domain.port().max_transfer.clamp(1, 1 << 30);
        let queue = &mut link.outbound[self.index].queue;
        let len_before = queue.len();
        let pinned = pieces(&mut |piece| {
            let pin = link.domain.pin(piece, direction == Direction::Get)?;
            for done in (0..piece.bytes.len()).step_by(longest) {
                let len = longest.min(piece.bytes.len() - done) as u32;
                let address = (piece.bytes.addr().get() + done) as u64;
                queue.push(Work::new(verb(remote), Segment { address, len, key: pin.lkey() }));
                remote.address = remote.address.wrapping_add(len.into());
            }
            queue.last_mut().expect("a piece is not empty").pin = Some(pin);
            Ok(())
        });
        pinned.map_err(|error| {
            tracing::debug!(%error, "a transfer is copied through the queue");
            queue.truncate(len_before);
            Error::Denied
        })
    }

    fn post_with(&self, link: &mut RcLink, end: End) {
        link.outbound[self.index].queue.last_mut().expect("there was a piece").end = Some(end);
        link.post_soon(self.index);
    }
}

impl Window for RemoteRegion {
    fn write(&self, link: &mut dyn Link, offset: u64, max_len: usize, fill: Fill<'_>) -> Result<()> {
        let link = link.downcast::<RcLink>();
        self.fill_write(link, offset, max_len, fill).map(|work| link.push(self.index, work))
    }

    fn read<'a>(
        &self,
        link: &'a mut dyn Link,
        offset: u64,
        len: usize,
        token: Token,
    ) -> Result<Started<Racy<'a>>> {
        let (link, index) = (link.downcast::<RcLink>(), self.index);
        let verb = Verb::Read(self.at(link, offset));
        fetch(link, index, verb, len, End::Read(token)).map(|()| Started::Pending)
    }

    fn transfer(
        &self,
        link: &mut dyn Link,
        offset: u64,
        direction: Direction,
        mut local: InFlight,
        token: Token,
    ) -> Result<Started<InFlight, InFlight>, Refused> {
        let link = link.downcast::<RcLink>();
        if local.left() == 0 {
            return Ok(Started::Done(local));
        }
        match self.push_pieces(link, offset, direction, |visit| local.pieces(visit)) {
            Ok(()) => self.post_with(link, End::Transfer(token, local)),
            Err(Error::WouldBlock) => return Err(local.refuse(Error::WouldBlock)),
            Err(_) => return Ok(Started::Declined(local)),
        }
        Ok(Started::Pending)
    }

    fn start_write(&self, link: &mut dyn Link, offset: u64, bytes: &[u8]) -> Result<()> {
        let link = link.downcast::<RcLink>();
        let work =
            self.fill_write(link, offset, bytes.len(), &mut |room| Ok(room.copy_from(bytes.into())))?;
        link.outbound[self.index].queue.push(work);
        self.post_with(link, End::Silent);
        Ok(())
    }

    fn start_part(&self, link: &mut dyn Link, offset: u64, direction: Direction, part: Part) -> Result<()> {
        let link = link.downcast::<RcLink>();
        self.push_pieces(link, offset, direction, |visit| part.pieces(visit))?;
        self.post_with(link, End::Part(part));
        Ok(())
    }

    fn atomic(
        &self,
        link: &mut dyn Link,
        offset: u64,
        op: Atomic,
        token: Option<Token>,
    ) -> Result<Started<u64>> {
        let (link, index) = (link.downcast::<RcLink>(), self.index);
        let word = self.at(link, offset);
        let both_can = Granted::decode(self.grant).atomics && link.domain.port().atomics != Atomics::None;
        let verb = match op {
            _ if !both_can || !word.address.is_multiple_of(8) => return Ok(Started::Declined(())),
            Atomic::U64(AtomicOp::Add(value)) => Verb::Add(word, value),
            Atomic::U64(AtomicOp::CompareSwap { expected, new }) => Verb::CompareSwap { word, expected, new },
            _ => return Ok(Started::Declined(())),
        };
        fetch(link, index, verb, 8, token.map_or(End::Silent, End::Fetch)).map(|()| Started::Pending)
    }
}

/// Starts work whose `len` bytes of result land in a slot.
fn fetch(link: &mut RcLink, index: usize, verb: Verb, len: usize, end: End) -> Result<()> {
    link.check_room(index, false)?;
    let (local, slot) = link.fill_slot(len, |_| Ok(len))?;
    let mut work = Work::in_slot(verb, local, slot);
    work.end = Some(end);
    link.push(index, work);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::RC;

    #[test]
    fn a_grant_is_read_and_written_as_in_version_2() {
        let grant: Grant = RC.words("grant").try_into().unwrap();
        let granted = Granted::decode(grant);
        assert_eq!((granted.address, granted.key), (0x7f00_0000_1000, 0x1234));
        assert_eq!((granted.serial, granted.atomics, granted.encode()), (3, true, grant));
    }
}
