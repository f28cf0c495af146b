//! A request as a future.

use std::future::poll_fn;
use std::task::{Poll, ready};

use super::state::{Shared, State};
use super::wakeups::NO_RUNTIME;
use crate::{Buffer, Done, Iface, Local, Outcome, Refused, Request, Result, Returned};

/// Abandons its request if it is dropped before the end.
struct Awaited<'a, I: Iface, M: Returned<Held = ()>, T: Outcome> {
    shared: &'a Shared<I>,
    request: Option<Request<M, T>>,
}

impl<I: Iface> Shared<I> {
    /// Waits for the end of `request`. It fails only if the runtime shuts down first.
    pub(super) async fn finish<M: Returned<Held = ()>, T: Outcome>(
        &self,
        request: Request<M, T>,
    ) -> Result<Done<M, T>> {
        let mut awaited = Awaited { shared: self, request: Some(request) };
        poll_fn(|context| {
            let State { iface, registry } = &mut *self.lock();
            let Awaited { request, .. } = &mut awaited;
            let state = request.as_ref().expect("it is not polled after its end").poll_done(iface, context);
            if state.is_pending() && registry.stopped {
                return Poll::Ready(Err(NO_RUNTIME));
            }
            ready!(state);
            Poll::Ready(Ok(request
                .take()
                .and_then(|request| request.try_take(iface).ok())
                .expect("it is done")))
        })
        .await
    }

    /// Waits for a request that holds memory, and hands that back. If it was refused, the memory is `unused`.
    pub(super) async fn transfer<T: Outcome>(
        &self,
        posted: Result<Request<Local, T>>,
        unused: Option<Local>,
    ) -> Result<(T, Local), Refused> {
        // Stands in for memory that stays with the iface of a runtime that has shut down.
        let refuse =
            |error| Refused { error, local: unused.unwrap_or_else(|| Buffer::from(Vec::new()).into()) };
        match async { self.finish(posted?).await }.await.map_err(refuse)? {
            Done { result: Ok(outcome), memory, .. } => Ok((outcome, memory)),
            Done { result: Err(error), memory, .. } => Err(Refused { error, local: memory }),
        }
    }
}

/// Lets `post` have the memory in `slot`, and puts it back if it is refused.
pub(super) fn offer<R>(
    slot: &mut Option<Local>,
    post: impl FnOnce(Local) -> Result<R, Refused>,
) -> Result<R> {
    post(slot.take().expect("the memory is offered only until it is taken")).map_err(|refused| {
        *slot = Some(refused.local);
        refused.error
    })
}

impl<I: Iface, M: Returned<Held = ()>, T: Outcome> Drop for Awaited<'_, I, M, T> {
    fn drop(&mut self) {
        if let Some(request) = self.request.take() {
            request.abandon(&mut self.shared.lock().iface);
            self.shared.wakeups.nudge();
        }
    }
}
