//! A request as a future.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use super::state::{NO_RUNTIME, Shared, State};
use crate::{Buffer, Done, Iface, Local, Outcome, Refused, Request, Result, Returned};

/// Abandons its request if it is dropped before the end.
struct Awaited<'a, I: Iface, M: Returned<Held = ()>, T: Outcome> {
    shared: &'a Shared<I>,
    request: Option<Request<M, T>>,
}

impl<I: Iface, M: Returned<Held = ()>, T: Outcome> Awaited<'_, I, M, T> {
    fn poll(&mut self, context: &Context<'_>) -> Poll<Result<Done<M, T>>> {
        let State { iface, registry, .. } = &mut *self.shared.lock();
        match self.request.take_if(|request| request.poll_done(iface, context).is_ready()) {
            Some(request) => Poll::Ready(Ok(request.try_take(iface).ok().expect("it is done"))),
            None if registry.stopped => Poll::Ready(Err(NO_RUNTIME)),
            None => Poll::Pending,
        }
    }
}

impl<I: Iface> Shared<I> {
    /// Waits for the end of `request`. It fails only if the runtime shuts down first.
    pub(super) async fn finish<M: Returned<Held = ()>, T: Outcome>(
        &self,
        request: Request<M, T>,
    ) -> Result<Done<M, T>> {
        let mut awaited = Awaited { shared: self, request: Some(request) };
        poll_fn(|context| awaited.poll(context)).await
    }

    /// The same, for a revocable send, which is taken back if `expiry` comes first. It then gives `None`.
    pub(super) async fn finish_or_cancel(
        &self,
        request: Request<Local>,
        expiry: impl Future<Output = ()>,
    ) -> Result<Option<Done<Local>>> {
        let mut awaited = Awaited { shared: self, request: Some(request) };
        if let Some(done) = before(expiry, poll_fn(|context| awaited.poll(context))).await {
            return done.map(Some);
        }
        let request = awaited.request.take().expect("it has not ended");
        match self.with(|iface, _| Ok(request.cancel(iface)))? {
            Ok(_) => Ok(None),
            Err(request) => self.finish(request).await.map(Some),
        }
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

/// The output of `work`, unless `expiry` comes first.
pub(crate) async fn before<T>(expiry: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    let (mut expiry, mut work) = (pin!(expiry), pin!(work));
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => expiry.as_mut().poll(context).map(|()| None),
    })
    .await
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
            let mut state = self.shared.lock();
            request.abandon(&mut state.iface);
            state.nudge();
        }
    }
}
