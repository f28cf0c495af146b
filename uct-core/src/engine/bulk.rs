//! Finds the final place of the bytes of a [bulk record](crate::transport::Link::send_bulk), as they come.

use ucs::racy::{Racy, RacyMut};

use super::endpoint::Op;
use super::{Core, wire};
use crate::{Ep, Error, Result};

/// Copies as many of `bytes` as fit to `places`, and returns their number.
pub(super) fn scatter(bytes: Racy<'_>, places: &[RacyMut<'_>]) -> usize {
    places
        .iter()
        .fold(0, |done, place| done + bytes.split_at(done).map_or(0, |(_, rest)| place.copy_from(rest)))
}

impl Core {
    /// Hands `fill` the places for up to `len` bytes of a bulk record, of which `done` have come before. It says
    /// how many it wrote. It is not called for bytes that have no place, which are to be dropped.
    ///
    /// # Errors
    /// [`Error::Protocol`], with which the caller ends the endpoint.
    pub fn land(
        &mut self,
        ep: Ep,
        kind: u16,
        [region, offset]: [u64; 2],
        done: usize,
        len: usize,
        fill: impl FnOnce(&[RacyMut<'_>]) -> usize,
    ) -> Result<()> {
        if self.endpoints.get(ep).is_some_and(|endpoint| endpoint.is_rail) {
            return Err(wire::NOT_FOR_RAILS);
        }
        if self.is_leaving {
            return Ok(());
        }
        if kind == wire::TAG_DATA {
            return self
                .land_tagged(ep, region, offset.saturating_add(done as u64), len, |place| fill(&[place]));
        }
        if kind == wire::PUT_PART {
            let mut fill = Some(fill);
            return self.put_piece(ep, region, offset.saturating_add(done as u64), len, |places| {
                _ = fill.take().map(|fill| fill(places));
                false
            });
        }
        let endpoint = self.endpoint(ep)?;
        match endpoint.pending.front_mut() {
            Some(Op::Get { sink, .. }) if kind == wire::DATA && endpoint.sent > 0 && len <= sink.left() => {
                sink.write_run(len, |place| fill(&[place]));
                Ok(())
            }
            _ => Err(Error::Protocol("it sent data that was not asked for")),
        }
    }

    /// As [`land`](Self::land), for `bytes` that have been read already.
    ///
    /// # Errors
    /// The same.
    pub fn land_copy(&mut self, ep: Ep, kind: u16, head: [u64; 2], done: usize, bytes: &[u8]) -> Result<()> {
        let mut landed = 0;
        while landed < bytes.len() {
            let (rest, mut step) = (&bytes[landed..], bytes.len());
            self.land(ep, kind, head, done + landed, rest.len(), |places| {
                step = scatter(rest.into(), places);
                step
            })?;
            landed += step;
        }
        Ok(())
    }
}
