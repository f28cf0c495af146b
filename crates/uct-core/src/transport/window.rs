//! A peer's region that the transport reaches by its own means, such as RDMA.

use std::convert::Infallible;

use ucs::racy::{Memory, Racy, RacyMut};

use super::{InFlight, Link};
use crate::{Atomic, Refused, Result, Token};

/// How an imported region is reached.
#[derive(Debug)]
#[non_exhaustive]
pub enum Reach<W> {
    /// With loads and stores.
    Mapped(Memory),
    /// Through the transport.
    Window(W),
}

/// Which way a zero-copy transfer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the peer.
    Put,
    /// From the peer.
    Get,
}

/// What a [`Window`] did with an operation.
#[derive(Debug)]
pub enum Started<T, D = ()> {
    /// It has finished.
    Done(T),
    /// The driver will [report its end](super::Host::finished). It reports in the order of starting.
    Pending,
    /// It must go through the queue.
    Declined(D),
}

/// Operations on one imported region, whose bounds and rights the engine has checked.
///
/// # Errors
/// After [`Error::WouldBlock`](crate::Error::WouldBlock) the engine waits for [`Link::has_room`]. Any other
/// error goes to the caller, and does not end the endpoint.
#[expect(clippy::missing_errors_doc, reason = "they stand once, above")]
pub trait Window<L: Link>: Send {
    /// Whether it stays open in the cache of released imports, as a mapping does.
    const IS_CACHED: bool = false;

    /// Writes what `fill` writes, at most a message's worth. It takes effect before all that is started or sent
    /// later, and [`Link::settle`] covers it.
    fn write(
        &self,
        link: &mut L,
        conn: &mut L::Conn,
        offset: u64,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()>;

    /// Reads at most a message's worth.
    fn read<'a>(
        &self,
        link: &'a mut L,
        conn: &mut L::Conn,
        offset: u64,
        len: usize,
        token: Token,
    ) -> Result<Started<Racy<'a>>>;

    /// Moves all of `local`, which it keeps while the operation is pending.
    fn transfer(
        &self,
        link: &mut L,
        conn: &mut L::Conn,
        offset: u64,
        direction: Direction,
        local: InFlight,
        token: Token,
    ) -> Result<Started<InFlight, InFlight>, Refused>;

    /// Applies `op` to an aligned word. Without a token, nobody wants the old value.
    fn atomic(
        &self,
        _link: &mut L,
        _conn: &mut L::Conn,
        _offset: u64,
        _op: Atomic,
        _token: Option<Token>,
    ) -> Result<Started<u64>> {
        Ok(Started::Declined(()))
    }
}

/// For a transport that has no windows.
impl<L: Link> Window<L> for Infallible {
    fn write(
        &self,
        _: &mut L,
        _: &mut L::Conn,
        _: u64,
        _: usize,
        _: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()> {
        match *self {}
    }

    fn read<'a>(
        &self,
        _: &'a mut L,
        _: &mut L::Conn,
        _: u64,
        _: usize,
        _: Token,
    ) -> Result<Started<Racy<'a>>> {
        match *self {}
    }

    fn transfer(
        &self,
        _: &mut L,
        _: &mut L::Conn,
        _: u64,
        _: Direction,
        _: InFlight,
        _: Token,
    ) -> Result<Started<InFlight, InFlight>, Refused> {
        match *self {}
    }
}
