//! Puts, gets and atomics on a region that is not mapped: through its window, or else through the queue.
//!
//! These take an endpoint and an id. A whole key would be passed in memory, and so be copied there on the path
//! of a mapped region too.

use std::sync::atomic::{Ordering::Acquire, fence};

use ucs::racy::Racy;

use super::endpoint::{Gate, Op};
use super::imports::Route;
use super::list::Ranges;
use super::{Core, wire};
use crate::transport::{Direction, Fill, Id, InFlight, Link, Started, Window};
use crate::{Atomic, Ep, Error, Posted, Refused, Result, Rights, Token};

impl Core {
    #[inline(never)]
    pub(super) fn put_copy(&mut self, ep: Ep, id: Id, offset: u64, len: usize, fill: Fill<'_>) -> Result<()> {
        let region = self.check_access(ep, id, offset, len, Rights::Write)?;
        self.endpoint(ep)?.check_len(len)?;
        let Some((window, link)) = self.window(ep, id).filter(|(window, _)| window.takes_writes()) else {
            return self.send_filled(ep, wire::PUT, &[region, offset], len, fill);
        };
        let written = window.write(link, offset, len, fill);
        written.map_err(|error| self.window_refused(ep, error))
    }

    /// Returns the bytes if they are here at once.
    #[inline(never)]
    pub(super) fn get_copy(
        &mut self,
        ep: Ep,
        id: Id,
        offset: u64,
        len: usize,
        token: Token,
    ) -> Result<Option<Racy<'_>>> {
        let region = self.check_access(ep, id, offset, len, Rights::Read)?;
        self.endpoint(ep)?.check_len(len)?;
        self.check_post(ep)?;
        let route = self.imports.get(id).map(|import| &import.route);
        let Some(Route::Window(window)) = route else {
            self.enqueue(ep, Op::GetPayload { token, region, offset, len });
            return Ok(None);
        };
        // The bytes borrow the link, so only the endpoint can change here. The next `progress` sends what it queues.
        let lane = self.endpoints.get(ep).ok_or(Error::StaleEp)?.lane;
        let started = window.read(self.lanes.link(lane), offset, len, token);
        self.endpoints.update(ep, |endpoint| match started {
            Ok(Started::Pending) => endpoint.in_link.note_started(),
            Ok(Started::Declined(())) => {
                endpoint.pending.push_back(Op::GetPayload { token, region, offset, len })
            }
            Err(Error::WouldBlock) => (endpoint.blocked, endpoint.stalled) = (true, true),
            _ => {}
        });
        started.map(|started| if let Started::Done(bytes) = started { Some(bytes) } else { None })
    }

    #[inline(never)]
    pub(super) fn transfer(
        &mut self,
        (ep, id): (Ep, Id),
        offset: u64,
        direction: Direction,
        local: InFlight,
        token: Token,
    ) -> Result<Posted, Refused> {
        let needs = if direction == Direction::Put { Rights::Write } else { Rights::Read };
        let region = self.check_access(ep, id, offset, local.left(), needs);
        let region = match region.and_then(|region| self.check_post(ep).map(|()| region)) {
            Ok(region) => region,
            Err(error) => return Err(local.refuse(error)),
        };
        let started = match self.window(ep, id) {
            Some((window, link)) => window.transfer(link, offset, direction, local, token),
            None => Ok(Started::Declined(local)),
        };
        match (started, direction) {
            (Ok(Started::Done(local)), _) => {
                // As on a mapped region, a get that is done comes before all that follows.
                fence(Acquire);
                return Ok(Posted::Done(local.finish()));
            }
            (Ok(Started::Pending), _) => self.note_started(ep),
            (Ok(Started::Declined(source)), Direction::Put) => {
                self.enqueue(ep, Op::Put { token, region, offset, list: Ranges::default(), source });
            }
            (Ok(Started::Declined(sink)), Direction::Get) => {
                self.enqueue(ep, Op::Get { token, region, offset, list: Ranges::default(), sink });
            }
            (Err(Refused { error, local }), _) => {
                return Err(Refused { error: self.window_refused(ep, error), local });
            }
        }
        Ok(Posted::Pending)
    }

    /// Returns the old value if it is known at once.
    #[inline(never)]
    pub(super) fn apply(
        &mut self,
        ep: Ep,
        id: Id,
        offset: u64,
        op: Atomic,
        token: Option<Token>,
    ) -> Result<Option<u64>> {
        let region = self.check_access(ep, id, offset, op.width(), Rights::ReadWrite)?;
        if !offset.is_multiple_of(op.width() as u64) {
            return Err(Error::Misaligned);
        }
        if token.is_some() || self.window(ep, id).is_some() {
            self.check_post(ep)?;
        }
        let request = wire::encode_atomic(region, offset, op);
        let started = self.window(ep, id).map(|(window, link)| window.atomic(link, offset, op, token));
        match (started, token) {
            (Some(Ok(Started::Done(old))), _) => return Ok(Some(old)),
            (Some(Ok(Started::Pending)), _) => self.note_started(ep),
            (Some(Err(error)), _) => return Err(self.window_refused(ep, error)),
            (_, Some(token)) => self.enqueue(ep, Op::Fetch { token, request }),
            (_, None) => self.send(ep, wire::ATOMIC, &request, 0, |_| {})?,
        }
        Ok(None)
    }

    /// Returns the region's id.
    pub(super) fn check_access(
        &mut self,
        ep: Ep,
        id: Id,
        offset: u64,
        len: usize,
        needs: Rights,
    ) -> Result<u64> {
        self.check_process()?;
        let import = self.imports.get(id).ok_or(Error::StaleRkey)?;
        import.check(offset, len, needs)?;
        let is_open = self.endpoints.get(ep).is_some_and(|endpoint| endpoint.gate.is_empty());
        match import.route {
            Route::Queue => Ok(import.region),
            Route::Window(_) if is_open => Ok(import.region),
            _ => Err(self.refuse_direct(ep)),
        }
    }

    #[inline(always)]
    pub(super) fn window(&mut self, ep: Ep, id: Id) -> Option<(&dyn Window, &mut dyn Link)> {
        let Route::Window(window) = &self.imports.get(id)?.route else { return None };
        Some((&**window, self.lanes.link(self.endpoints.get(ep)?.lane)))
    }

    fn window_refused(&mut self, ep: Ep, error: Error) -> Error {
        if error == Error::WouldBlock { self.link_refused(ep, error) } else { error }
    }

    pub(super) fn check_post(&mut self, ep: Ep) -> Result<()> {
        self.requests.check_room(self.deferred.len())?;
        let endpoint = self.endpoint(ep)?;
        endpoint.pass(Gate::QUEUE).and_then(|()| endpoint.check_pending())
    }

    fn note_started(&mut self, ep: Ep) {
        self.update(ep, |endpoint| endpoint.in_link.note_started());
    }

    pub(crate) fn enqueue(&mut self, ep: Ep, op: Op) {
        if let Some(endpoint) = self.endpoints.get_mut(ep) {
            endpoint.pending.push_back(op);
        }
        self.pump(ep);
    }
}
