//! A peer's region that a lane reaches by its own means, such as RDMA.

use std::fmt::Debug;

use ucs::racy::{Memory, Racy};

use super::{Fill, InFlight, Link, Part};
use crate::{Atomic, Error, Refused, Result, Token};

/// How an imported region is reached.
#[derive(Debug)]
#[non_exhaustive]
pub enum Reach {
    /// With loads and stores.
    Mapped(Memory),
    /// Through the lane.
    Window(Box<dyn Window>),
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

/// Operations on one imported region, whose bounds and rights the engine has checked. Each is given the link that
/// [attached](Link::attach) it.
///
/// # Errors
/// After [`Error::WouldBlock`] the engine waits for [`Link::has_room`]. Any other
/// error goes to the caller, and does not end the endpoint.
#[expect(clippy::missing_errors_doc, reason = "they stand once, above")]
pub trait Window: Debug + Send {
    /// Whether it stays open in the cache of released imports, as a mapping does.
    fn is_cached(&self) -> bool {
        false
    }

    /// Whether short and bcopy puts go through [`write`](Self::write), and not through the queue.
    fn takes_writes(&self) -> bool {
        true
    }

    /// Writes what `fill` writes, at most a message's worth. It takes effect before all that is started or sent
    /// later, and [`Link::settle`] covers it.
    fn write(&self, link: &mut dyn Link, offset: u64, max_len: usize, fill: Fill<'_>) -> Result<()>;

    /// Reads at most a message's worth.
    fn read<'a>(
        &self,
        link: &'a mut dyn Link,
        offset: u64,
        len: usize,
        token: Token,
    ) -> Result<Started<Racy<'a>>>;

    /// Moves all of `local`, which it keeps while the operation is pending.
    fn transfer(
        &self,
        link: &mut dyn Link,
        offset: u64,
        direction: Direction,
        local: InFlight,
        token: Token,
    ) -> Result<Started<InFlight, InFlight>, Refused>;

    /// Moves all of `local` to or from these offsets and lengths at once, if it can. If it returns false, the list goes through
    /// the queue.
    fn copy_list(
        &self,
        _ranges: &mut dyn Iterator<Item = (u64, usize)>,
        _direction: Direction,
        _local: &mut InFlight,
    ) -> bool {
        false
    }

    /// For a rail: starts to write `bytes`, at most a message's worth. The driver [reports the end](super::Host::finished).
    #[doc(hidden)] // For sibling crates, and no part of the API.
    fn start_write(&self, _link: &mut dyn Link, _offset: u64, _bytes: &[u8]) -> Result<()> {
        Err(Error::Denied)
    }

    /// The same, to move `part`, which it keeps until then.
    #[doc(hidden)] // For sibling crates, and no part of the API.
    fn start_part(
        &self,
        _link: &mut dyn Link,
        _offset: u64,
        _direction: Direction,
        _part: Part,
    ) -> Result<()> {
        Err(Error::Denied)
    }

    /// Applies `op` to an aligned word. Without a token, nobody wants the old value.
    fn atomic(
        &self,
        _link: &mut dyn Link,
        _offset: u64,
        _op: Atomic,
        _token: Option<Token>,
    ) -> Result<Started<u64>> {
        Ok(Started::Declined(()))
    }
}
