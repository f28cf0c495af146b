//! An iface with the calls for tagged messages, and the ways to progress it.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::Event;
use crate::request::run_scope;
use crate::transport::{Core, Engine};
use crate::{Ep, Error, Iface, Result, Scope, Sender, Settings, Tx};

/// An iface with the calls for tagged messages. It is still an [`Iface`], so active messages, puts, gets, atomics
/// and listeners work on it too.
///
/// | Memory | Calls | They end |
/// |---|---|---|
/// | a slice | [`send_blocking`](Self::send_blocking), [`recv_blocking`](Self::recv_blocking) | when they return |
/// | slices in a [`scope`](Self::scope) | [`Scope::post_send`], [`Scope::post_recv`] | in a [`Request`](crate::Request) |
/// | a buffer or spans | [`post_send`](Self::post_send), [`post_recv`](Self::post_recv) | the same |
/// | the same | [`send`](Self::send), [`recv`](Self::recv) | at once, or in an event from [`poll`](Self::poll) |
///
/// ```
/// use uct_core::tag::{Event, Filter, Tagged};
/// use uct_core::{Buffer, Iface, Loopback, Settings, Transport};
///
/// let mut tagged = Tagged::from(Loopback::open(None, &Settings::default())?);
/// let ep = tagged.connect(&tagged.address().to_vec())?;
/// let _ = tagged.recv(Filter::tag(7).from(ep), Buffer::from(vec![0; 5]), 1)?;
/// let _ = tagged.send(ep, 7, Buffer::from(b"hello".to_vec()), 2)?;
/// loop {
///     if let Some(Event::Received(done)) = tagged.poll() {
///         break assert_eq!(done.local.into_buffer().unwrap()[..], *b"hello");
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ucp_worker_h")]
pub struct Tagged<I>(I);

/// It keeps the settings that the iface was opened with.
impl<I: Iface> From<I> for Tagged<I> {
    fn from(mut iface: I) -> Self {
        iface.engine().core.tags.is_wanted = true;
        Self(iface)
    }
}

impl<I: Iface> Tagged<I> {
    /// Takes over `iface`, with the `UCT_TAG_*` limits of `settings`.
    pub fn new(mut iface: I, settings: &Settings) -> Self {
        let core = &mut iface.engine().core;
        core.tags.configure(settings);
        core.requests.configure(settings);
        iface.into()
    }

    /// The iface, for its address, attributes and domain.
    pub fn iface(&self) -> &I {
        &self.0
    }

    /// The iface, to [progress](Iface::progress) it with a handler, which then gets all events.
    pub fn iface_mut(&mut self) -> &mut I {
        &mut self.0
    }

    /// Starts to connect. Sends wait in order until the endpoint is up.
    ///
    /// # Errors
    /// Those of [`Iface::connect`].
    pub fn connect(&mut self, address: &[u8]) -> Result<Ep> {
        self.0.connect(address)
    }

    /// Closes `ep`. Sends that have finished arrive; those that are still pending on it fail.
    ///
    /// # Errors
    /// Those of [`Tx::close`].
    pub fn close(&mut self, ep: Ep) -> Result<()> {
        self.0.close(ep)
    }

    /// Gives up on `ep` without waiting for its peer, which may miss the last messages and sees a failure.
    ///
    /// # Errors
    /// Those of [`Tx::abort`].
    pub fn abort(&mut self, ep: Ep) -> Result<()> {
        self.0.abort(ep)
    }

    /// Runs `body`, which may lend slices to any number of operations, and waits until those have finished. Their events,
    /// as all others, are left for [`poll`](Self::poll). [`Scope`] has an example.
    ///
    /// If `body` fails or panics, its receives end with [`Error::RegionGone`] and leave their messages for others, but for a
    /// [`post_recv`](Self::post_recv) that has already taken one, whose request runs to its end. Its sends are taken back, and end with [`Error::Cancelled`] unless a receive has taken them.
    ///
    /// # Errors
    /// Those of [`IfaceExt::scope`](crate::IfaceExt::scope).
    pub fn scope<'env, T, E: From<Error>>(
        &mut self,
        body: impl FnOnce(&mut Self, &Scope<'env>) -> Result<T, E>,
    ) -> Result<T, E> {
        run_scope(self, body, None)
    }

    /// The next event. If none is waiting, it progresses once.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Event> {
        let engine = self.0.engine();
        if engine.core.deferred.is_empty() {
            engine.step::<I::Lane>(None);
        }
        engine.core.next_deferred().inspect(|event| match event {
            Event::Sent(super::Sent { result: Err(_), local, .. })
            | Event::Received(super::Received { result: Err(_), local, .. })
            | Event::Completed(super::OwnedCompletion { result: Err(_), local: Some(local), .. }) => {
                local.note_failure_taken();
            }
            _ => {}
        })
    }

    /// Does the work that is due, and leaves its events for [`poll`](Self::poll). Returns zero if there was none.
    #[inline]
    #[doc(alias = "ucp_worker_progress")]
    pub fn progress(&mut self) -> usize {
        self.0.engine().step::<I::Lane>(None)
    }

    /// Prepares to sleep on the fd, as [`Iface::arm`] does. It returns false if there is an event or work.
    pub fn arm(&mut self) -> bool {
        self.0.arm()
    }

    /// Sleeps until [`poll`](Self::poll) may have an event, and returns false if `timeout` passed first.
    ///
    /// # Errors
    /// Those of [`Iface::wait`].
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<bool> {
        self.0.wait(timeout)
    }

    /// Wakes every task that waits for a request.
    #[doc(hidden)] // For the driver of `uct::tokio`, and no part of the API.
    pub fn wake_all(&mut self) {
        self.0.engine().core.requests.wake_all();
    }
}

impl<I: Iface> Tx for Tagged<I> {
    type Lane = I::Lane;

    #[inline(always)]
    fn core(&self) -> &Core {
        self.0.core()
    }

    #[inline(always)]
    fn sender(&mut self) -> Sender<'_> {
        self.0.sender()
    }
}

impl<I: Iface> Iface for Tagged<I> {
    #[inline(always)]
    fn engine(&mut self) -> &mut Engine {
        self.0.engine()
    }
}

impl<I: Iface> AsFd for Tagged<I> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
