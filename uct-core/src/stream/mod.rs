//! The byte stream that every endpoint has beside its messages.

mod direct;
mod state;
mod unread;

use std::io;
use std::task::Waker;

pub(crate) use state::Streams;

use crate::blocking::retry;
use crate::tag::Tagged;
use crate::transport::Engine;
use crate::{Ep, Error, Event, Iface, Result, Sender};

/// The byte stream of an endpoint, which behaves as a socket does. It borrows its iface, and any number of calls of
/// [`Tagged::stream`] give the same stream.
///
/// A write waits while 2 MiB are unread at the peer, and holds up no message or other operation. A read gives zero after the peer
/// has [shut down](Self::shutdown) or closed, or the reason for its failure, once it has given all bytes that came. Bytes that
/// are never read stay until [`Tagged::discard`].
///
/// ```
/// use std::io::{Read, Write};
///
/// use uct_core::tag::Tagged;
/// use uct_core::{Iface, Loopback, Settings, Transport};
///
/// let mut tagged = Tagged::from(Loopback::open(None, &Settings::default())?);
/// let ep = tagged.connect(&tagged.address().to_vec())?;
/// let (mut stream, mut text) = (tagged.stream(ep), String::new());
/// write!(stream, "{} bytes", 7)?;
/// stream.shutdown()?;
/// stream.read_to_string(&mut text)?;
/// assert_eq!(text, "7 bytes");
/// # Ok::<(), uct_core::AnyError>(())
/// ```
#[derive(Debug)]
pub struct Stream<'a, I> {
    iface: &'a mut I,
    ep: Ep,
}

impl<I: Iface> Tagged<I> {
    /// The byte stream of `ep`. While its calls wait, other events are left for [`poll`](Self::poll).
    pub fn stream(&mut self, ep: Ep) -> Stream<'_, I> {
        Stream { iface: self.iface_mut(), ep }
    }
}

impl<I: Iface> Stream<'_, I> {
    /// Tells the peer that no more bytes follow. Reading goes on.
    ///
    /// # Errors
    /// The reason for the endpoint's failure, or [`Error::StaleEp`].
    pub fn shutdown(&mut self) -> Result<()> {
        retry(self.iface, |iface| iface.engine().core.shut_stream(self.ep))?;
        retry(self.iface, |iface| iface.engine().core.flush_stream(self.ep))
    }

    /// Starts that, without waiting.
    ///
    /// # Errors
    /// The same, and [`Error::WouldBlock`] while the endpoint is connecting.
    pub fn try_shutdown(&mut self) -> Result<()> {
        self.iface.engine().core.shut_stream(self.ep)
    }

    /// Reads what has come, without waiting. If nothing has, it progresses once and hands other events to `on`.
    ///
    /// # Errors
    /// [`Error::WouldBlock`], or the reason for the endpoint's failure. Once the endpoint's end has been reported and all bytes
    /// are read, [`Error::StaleEp`].
    pub fn try_read(
        &mut self,
        sink: &mut [u8],
        mut on: impl FnMut(&mut Sender<'_>, Event<'_>),
    ) -> Result<usize> {
        self.iface.engine().read_stream(self.ep, sink, |engine| _ = engine.step::<I::Lane>(Some(&mut on)))
    }

    /// Writes as many of `bytes` as there is room for, without waiting.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if there is none; `Writable` follows. [`Error::Closed`] after a shutdown, and those of a send.
    pub fn try_write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.iface.engine().core.write_stream(self.ep, bytes)
    }

    /// Whether all that was written goes on without this process.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if not yet; `Writable` follows.
    pub fn try_flush(&mut self) -> Result<()> {
        self.iface.engine().core.flush_stream(self.ep)
    }

    /// Has `waker` woken whenever bytes or their end come, from now on.
    pub fn wake_on_arrival(&mut self, waker: Waker) {
        self.iface.engine().core.watch_stream(self.ep, waker);
    }
}

impl<I: Iface> io::Read for Stream<'_, I> {
    fn read(&mut self, sink: &mut [u8]) -> io::Result<usize> {
        let (engine, ep) = (self.iface.engine(), self.ep);
        let wait = |engine: &mut Engine| {
            engine.wait_until::<I::Lane>(None, None, |core| core.is_stream_readable(ep));
        };
        match engine.read_stream(ep, sink, wait) {
            Err(Error::StaleEp) => Ok(engine.core.deferred.outcome_of(ep).map(|()| 0)?),
            read => Ok(read?),
        }
    }
}

impl<I: Iface> io::Write for Stream<'_, I> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = retry(self.iface, |iface| iface.engine().core.write_stream(self.ep, bytes));
        let engine = self.iface.engine();
        engine.push_out(self.ep, None);
        match written {
            Err(Error::StaleEp) => Ok(engine.core.deferred.outcome_of(self.ep).and(Err(Error::Closed))?),
            written => Ok(written?),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(retry(self.iface, |iface| iface.engine().core.flush_stream(self.ep))?)
    }
}
