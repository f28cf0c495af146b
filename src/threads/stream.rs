//! The standard library's traits for the byte stream.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use crate::shared::stream::AsyncStream;
use crate::{AnyIface, Iface, Result};

/// The [byte stream](crate::Stream) of an [`Endpoint`](super::Endpoint). It is one more handle on that endpoint.
#[derive(Debug)]
pub struct SharedStream<I: Iface = AnyIface>(pub(super) AsyncStream<I>);

impl<I: Iface> SharedStream<I> {
    /// Tells the peer that no more bytes follow. Reading goes on.
    ///
    /// # Errors
    /// The reason for the endpoint's failure.
    pub fn shutdown(&mut self) -> io::Result<()> {
        self.block_on(|stream, context| stream.poll_finish(context, true))
    }

    fn block_on<T>(
        &mut self,
        mut poll: impl FnMut(&mut AsyncStream<I>, &mut Context<'_>) -> Poll<Result<T>>,
    ) -> io::Result<T> {
        let shared = self.0.endpoint().shared.clone();
        Ok(shared.block_on(poll_fn(|context| poll(&mut self.0, context)))?)
    }
}

impl<I: Iface> io::Read for SharedStream<I> {
    fn read(&mut self, sink: &mut [u8]) -> io::Result<usize> {
        self.block_on(|stream, context| stream.poll_bytes(context, sink))
    }
}

impl<I: Iface> io::Write for SharedStream<I> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.block_on(|stream, context| stream.poll_room(context, |stream| stream.try_write(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.block_on(|stream, context| stream.poll_finish(context, false))
    }
}
