//! The byte stream of an endpoint, for a task.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use event_listener::EventListener;

use super::endpoint::Endpoint;
use super::registry::Notifier;
use super::state::State;
use crate::{AnyIface, Error, Iface, Result};

/// After a read of this length, the next bytes are likely to be on their way.
const BULK: usize = 4 << 10;
/// A read then waits this long for them, since any other driver would have to copy them once more.
const AWAIT_BULK: Duration = Duration::from_micros(10);

/// The [byte stream](crate::Stream) of an endpoint, with tokio's `AsyncRead` and `AsyncWrite`. It is one more handle on that endpoint.
pub struct AsyncStream<I: Iface = AnyIface> {
    endpoint: Endpoint<I>,
    readable: Option<EventListener>,
    writable: Option<EventListener>,
    is_in_bulk: bool,
}

impl<I: Iface> Endpoint<I> {
    /// A handle on the endpoint's one byte stream. One task may read it while another writes.
    pub fn stream(&self) -> AsyncStream<I> {
        self.shared.lock().iface.stream(self.ep()).wake_on_arrival(Waker::from(self.notifiers.clone()));
        AsyncStream { endpoint: self.clone(), readable: None, writable: None, is_in_bulk: false }
    }

    fn try_read(&self, state: &mut State<I>, sink: &mut [u8]) -> Result<usize> {
        let State { iface, registry, .. } = state;
        let read = iface.stream(self.ep()).try_read(sink, |tx, event| registry.record(tx, event));
        state.helper.relieve();
        state.nudge();
        match (read, state.registry.peer(self.ep()).end) {
            (Err(Error::WouldBlock | Error::StaleEp), Some(end)) => end.map(|()| 0),
            // Its end is about to be recorded.
            (Err(Error::StaleEp), None) => Err(Error::WouldBlock),
            _ => read,
        }
    }

    /// Polls `attempt`, which is repeated when `notifier` is notified. Meanwhile `listener` listens for that.
    fn poll_until<T>(
        &self,
        (notifier, listener): (&Notifier, &mut Option<EventListener>),
        context: &mut Context<'_>,
        mut attempt: impl FnMut(&mut State<I>) -> Result<T>,
    ) -> Poll<Result<T>> {
        loop {
            *listener = None;
            let mut state = self.shared.lock();
            let listener = match attempt(&mut state) {
                Err(Error::WouldBlock) => listener.insert(notifier.listen()),
                result => return Poll::Ready(result),
            };
            drop(state);
            ready!(Pin::new(listener).poll(context));
        }
    }
}

impl<I: Iface> AsyncStream<I> {
    /// The endpoint, for all other calls.
    pub fn endpoint(&self) -> &Endpoint<I> {
        &self.endpoint
    }

    pub(crate) fn poll_bytes(&mut self, context: &mut Context<'_>, sink: &mut [u8]) -> Poll<Result<usize>> {
        let Self { endpoint, readable, is_in_bulk, .. } = self;
        let read = endpoint.poll_until((&endpoint.notifiers.readable, readable), context, |state| {
            let mut since = None;
            loop {
                match endpoint.try_read(state, sink) {
                    Err(Error::WouldBlock)
                        if *is_in_bulk && since.get_or_insert_with(Instant::now).elapsed() < AWAIT_BULK => {}
                    read => return read,
                }
            }
        });
        *is_in_bulk = matches!(read, Poll::Ready(Ok(BULK..)));
        read
    }

    /// Polls a call that waits for room. Room comes by progress, so it does some before it gives up.
    pub(crate) fn poll_room<T>(
        &mut self,
        context: &mut Context<'_>,
        call: impl Fn(&mut crate::Stream<'_, I>) -> Result<T>,
    ) -> Poll<Result<T>> {
        let Self { endpoint, writable, .. } = self;
        let attempt =
            |state: &mut State<I>| endpoint.attempt(state, |iface| call(&mut iface.stream(endpoint.ep())));
        endpoint.poll_until((&endpoint.notifiers.writable, writable), context, |state| match attempt(state) {
            Err(Error::WouldBlock) if state.progress() > 0 => attempt(state),
            result => result,
        })
    }

    /// The same, for a flush or a shutdown, which an endpoint that has closed has no need of.
    pub(crate) fn poll_finish(&mut self, context: &mut Context<'_>, shuts_down: bool) -> Poll<Result<()>> {
        let finished = self.poll_room(context, |stream| {
            if shuts_down {
                stream.try_shutdown()?;
            }
            stream.try_flush()
        });
        finished.map(|result| if result == Err(Error::Closed) { Ok(()) } else { result })
    }
}

impl<I: Iface> fmt::Debug for AsyncStream<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsyncStream").field(&self.endpoint.ep()).finish()
    }
}
