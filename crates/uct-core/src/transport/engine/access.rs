//! Puts, gets and atomics on a region that is not mapped: through its window, or else through the queue.
//!
//! These take an endpoint and an id. A whole key would be passed in memory, and so be copied there on the path
//! of a mapped region too.

use std::sync::atomic::{Ordering::Acquire, fence};

use super::endpoint::{Gate, Op};
use super::imports::Route;
use super::sender::check_len;
use super::{Core, wire};
use crate::transport::{Direction, Id, InFlight, Keeper, Link, Started, Window, pack_into};
use crate::{Atomic, Ep, Error, Packer, Payload, Posted, Refused, Result, Rights, Status, Token};

/// What an operation through a window needs.
type Parts<'a, L> = (&'a <L as Link>::Window, &'a mut L, &'a mut <L as Link>::Conn);

impl<L: Link> Core<L> {
    #[inline(never)]
    pub(super) fn put_copy(
        &mut self,
        ep: Ep,
        id: Id,
        offset: u64,
        len: usize,
        pack: impl FnOnce(&mut Packer<'_>),
    ) -> Result<()> {
        let region = self.check_access(ep, id, offset, len, Rights::Write)?;
        check_len::<L>(len)?;
        let Some((window, link, conn)) = self.window(ep, id) else {
            return self.send(ep, wire::PUT, &[region, offset], len, pack);
        };
        let written = window.write(link, conn, offset, len, |room| pack_into(room, pack));
        written.map_err(|error| self.window_refused(ep, error))
    }

    #[inline(never)]
    pub(super) fn get_copy(
        &mut self,
        (ep, id): (Ep, Id),
        offset: u64,
        len: usize,
        token: Token,
        keeper: &Keeper,
        unpack: impl FnOnce(Payload<'_>),
    ) -> Result<Status> {
        let region = self.check_access(ep, id, offset, len, Rights::Read)?;
        check_len::<L>(len)?;
        self.check_post(ep)?;
        match self.window(ep, id).map(|(window, link, conn)| window.read(link, conn, offset, len, token)) {
            Some(Ok(Started::Done(bytes))) => {
                unpack(keeper.payload(bytes));
                fence(Acquire);
                return Ok(Status::Done);
            }
            Some(Ok(Started::Pending)) => self.note_started(ep),
            Some(Err(error)) => return Err(self.window_refused(ep, error)),
            _ => self.enqueue(ep, Op::GetPayload { token, region, offset, len }),
        }
        Ok(Status::Pending)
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
            Some((window, link, conn)) => window.transfer(link, conn, offset, direction, local, token),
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
                self.enqueue(ep, Op::Put { token, region, offset, source });
            }
            (Ok(Started::Declined(sink)), Direction::Get) => {
                self.enqueue(ep, Op::Get { token, region, offset, sink });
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
        let started =
            self.window(ep, id).map(|(window, link, conn)| window.atomic(link, conn, offset, op, token));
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
    fn check_access(&mut self, ep: Ep, id: Id, offset: u64, len: usize, needs: Rights) -> Result<u64> {
        self.check_process()?;
        let import = self.imports.get(id).filter(|it| it.ep == Some(ep)).ok_or(Error::StaleRkey)?;
        import.check(offset, len, needs)?;
        let is_open = self.endpoints.get(ep.0).is_some_and(|endpoint| endpoint.gate.is_empty());
        match import.route {
            Route::Queue => Ok(import.region),
            Route::Window(_) if is_open => Ok(import.region),
            _ => Err(self.refuse_direct(ep)),
        }
    }

    #[inline(always)]
    fn window(&mut self, ep: Ep, id: Id) -> Option<Parts<'_, L>> {
        let Route::Window(window) = &self.imports.get(id)?.route else { return None };
        Some((window, &mut self.link, self.endpoints.get_mut(ep.0)?.conn.as_mut()?))
    }

    fn window_refused(&mut self, ep: Ep, error: Error) -> Error {
        if error == Error::WouldBlock { self.link_refused(ep, error) } else { error }
    }

    fn check_post(&mut self, ep: Ep) -> Result<()> {
        let endpoint = self.endpoint(ep)?;
        endpoint.pass(Gate::QUEUE).and_then(|()| endpoint.check_pending())
    }

    fn note_started(&mut self, ep: Ep) {
        self.update(ep, |endpoint| endpoint.in_link.note_started());
    }

    fn enqueue(&mut self, ep: Ep, op: Op) {
        if let Some(endpoint) = self.endpoints.get_mut(ep.0) {
            endpoint.pending.push_back(op);
        }
        self.pump(ep);
    }
}
