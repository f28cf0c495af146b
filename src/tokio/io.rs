//! Tokio's traits for the byte stream.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::poll_proceed;

use super::AsyncStream;
use crate::Iface;

/// Memory that is not initialised is zeroed before a read, so a read uses only this much of it.
const MAX_ZEROED: usize = 64 << 10;

impl<I: Iface> AsyncRead for AsyncStream<I> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        sink: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let turn = ready!(poll_proceed(context));
        let room = (sink.initialized().len() - sink.filled().len()).max(MAX_ZEROED).min(sink.remaining());
        let len = ready!(self.get_mut().poll_bytes(context, sink.initialize_unfilled_to(room)))?;
        turn.made_progress();
        sink.advance(len);
        Poll::Ready(Ok(()))
    }
}

impl<I: Iface> AsyncWrite for AsyncStream<I> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let turn = ready!(poll_proceed(context));
        let len = ready!(self.get_mut().poll_room(context, |stream| stream.try_write(bytes)))?;
        turn.made_progress();
        Poll::Ready(Ok(len))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_finish(context, false).map_err(io::Error::from)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_finish(context, true).map_err(io::Error::from)
    }
}
