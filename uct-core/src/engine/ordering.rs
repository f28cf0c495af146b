//! Flush and fence.

use std::sync::atomic::{Ordering::SeqCst, fence};

use super::endpoint::{Endpoint, Gate, Op, Waiter};
use super::in_link::Sequel;
use super::{Core, Lanes};
use crate::{Completion, Ep, Error, Result, Status, Token};

/// A flush of the whole iface that still waits for some endpoints.
pub(super) struct FlushAll {
    token: Token,
    waiting: usize,
    result: Result<()>,
}

impl Endpoint {
    fn is_flushed(&self) -> bool {
        self.is_quiet() && !self.unsynced
    }

    /// Has the link confirm what it has written, so that this counts as an operation under way.
    fn settle(&mut self, ep: Ep, lanes: &mut Lanes) {
        if self.is_established && lanes.link(self.lane).settle(ep) {
            self.in_link.note_started();
        }
    }

    fn start_flush(&mut self, waiter: Waiter) {
        if self.in_link.is_empty() {
            self.sync(waiter);
        } else if self.pending.is_empty() && !self.unsynced {
            self.in_link.then(Sequel::Flushed(waiter));
        } else {
            self.in_link.then(Sequel::Sync(waiter));
        }
    }

    fn fence(&mut self) {
        if !self.is_quiet() {
            self.gate |= Gate::FENCED;
        }
        if self.unsynced {
            self.gate |= Gate::FENCED_DIRECT;
        }
    }

    pub(crate) fn sync(&mut self, waiter: Waiter) {
        self.pending.push_back(Op::Sync(waiter));
        self.unsynced = false;
        if self.gate.contains(Gate::FENCED_DIRECT) {
            self.gate = (self.gate - Gate::FENCED_DIRECT) | Gate::FENCED;
        }
    }
}

impl Core {
    pub(crate) fn flush(&mut self, ep: Ep, token: Token) -> Result<Status> {
        self.check_process()?;
        let endpoint = self.endpoints.get_mut(ep).ok_or(Error::StaleEp)?;
        endpoint.pass(Gate::CONNECTING)?;
        fence(SeqCst);
        endpoint.settle(ep, &mut self.lanes);
        if endpoint.is_flushed() {
            return endpoint.our_failure.take().map_or(Ok(Status::Done), Err);
        }
        endpoint.check_pending()?;
        endpoint.start_flush(Waiter::Flush(token));
        self.pump(ep);
        Ok(Status::Pending)
    }

    pub(crate) fn flush_all(&mut self, token: Token) -> Result<Status> {
        self.check_process()?;
        fence(SeqCst);
        let mut waiting = Vec::new();
        for (ep, endpoint) in self.endpoints.iter_mut() {
            if endpoint.check_open().is_ok() {
                endpoint.check_pending()?;
                endpoint.settle(ep, &mut self.lanes);
            }
            if !endpoint.is_flushed() {
                waiting.push(ep);
            }
        }
        let failures = self.endpoints.iter_mut().filter_map(|(_, endpoint)| endpoint.our_failure.take());
        let result = failures.reduce(|first, _| first).map_or(Ok(()), Err);
        if waiting.is_empty() {
            return result.map(|()| Status::Done);
        }
        let flush = self.flushes.insert(FlushAll { token, waiting: waiting.len(), result });
        for ep in waiting {
            self.update(ep, |endpoint| match endpoint.check_open() {
                Ok(()) => endpoint.start_flush(Waiter::FlushAll(flush)),
                Err(_) => endpoint.closing.flushes.push(flush),
            });
            self.pump(ep);
        }
        Ok(Status::Pending)
    }

    pub(crate) fn fence(&mut self, ep: Ep) -> Result<()> {
        let endpoint = self.endpoint(ep)?;
        endpoint.check_open()?;
        endpoint.fence();
        self.imports.forget_last();
        fence(SeqCst);
        Ok(())
    }

    pub(crate) fn fence_all(&mut self) -> Result<()> {
        self.check_process()?;
        self.endpoints.iter_mut().for_each(|(_, endpoint)| endpoint.fence());
        self.imports.forget_last();
        fence(SeqCst);
        Ok(())
    }

    /// Why an operation that bypasses the queue must wait, and sees to it that the wait ends.
    #[cold]
    pub(super) fn refuse_direct(&mut self, ep: Ep) -> Error {
        let refusal = self.endpoint(ep).and_then(|endpoint| {
            endpoint.pass(Gate::QUEUE)?;
            endpoint.check_pending()?;
            endpoint.sync(Waiter::Fence);
            Ok(endpoint.block())
        });
        self.pump(ep);
        refusal.unwrap_or_else(|error| error)
    }

    /// Passes on the result of a `SYNC`, and returns the completion that is due, if one is.
    pub(super) fn synced(
        &mut self,
        ep: Ep,
        waiter: Waiter,
        result: Result<()>,
    ) -> Option<Completion<'static>> {
        let failure = &mut self.endpoints.get_mut(ep)?.our_failure;
        let result = failure.take().map_or(result, Err);
        match waiter {
            Waiter::Flush(token) => Some(Completion::new(token, result)),
            Waiter::FlushAll(index) => {
                let flush = &mut self.flushes[index];
                (flush.waiting, flush.result) = (flush.waiting - 1, flush.result.and(result));
                let finished = (flush.waiting == 0).then(|| self.flushes.remove(index))?;
                Some(Completion::new(finished.token, finished.result))
            }
            Waiter::Fence => {
                *failure = result.err();
                None
            }
        }
    }
}
