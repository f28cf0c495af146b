//! Puts, gets and atomics on raw pointers. They travel through the queue and are checked by their target, so they need no import.

use std::ptr::NonNull;

use crate::engine::endpoint::{Gate, Op};
use crate::engine::list::Ranges;
use crate::engine::wire;
use crate::request::{Kind, Notify, Requests};
use crate::tag::Tagged;
use crate::transport::{Core, InFlight};
use crate::{Atomic, Ep, Iface, Local, Region, Result, Rights, Ticket, Token};

/// A place in a peer's region.
///
/// Operations on the places of one endpoint take effect in order, but that a get may see a later put or atomic. Each needs the
/// target's `progress`, and finishes when the target has acted on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The endpoint to its owner.
    pub ep: Ep,
    /// The [id](Region::id) of the region.
    pub region: u64,
    /// The offset in it.
    pub offset: u64,
}

impl<I: Iface> Tagged<I> {
    /// Starts to write `ranges`, end to end, at `to`.
    ///
    /// # Errors
    /// Those of [`send`](Self::send), but that only a fence makes it wait. What the target refuses is in the result.
    ///
    /// # Safety
    /// See [the module](crate::raw#safety).
    pub unsafe fn put_raw(&mut self, to: Remote, ranges: &[NonNull<[u8]>]) -> Result<Ticket> {
        // SAFETY: the caller vouches for them.
        let source = unsafe { in_flight(ranges, false) }?;
        self.engine().core.ask(to.ep, |token| Op::Put {
            token,
            region: to.region,
            offset: to.offset,
            list: Ranges::default(),
            source,
        })
    }

    /// Starts to fill `ranges` from the bytes at `from`.
    ///
    /// # Errors
    /// The same.
    ///
    /// # Safety
    /// The same.
    pub unsafe fn get_raw(&mut self, from: Remote, ranges: &[NonNull<[u8]>]) -> Result<Ticket> {
        // SAFETY: the caller vouches for them.
        let sink = unsafe { in_flight(ranges, true) }?;
        self.engine().core.ask(from.ep, |token| Op::Get {
            token,
            region: from.region,
            offset: from.offset,
            list: Ranges::default(),
            sink,
        })
    }

    /// Starts to apply `op` to the word at `at`, and to fetch its old [value](super::Finished::value).
    ///
    /// # Errors
    /// The same.
    pub fn atomic_raw(&mut self, at: Remote, op: impl Into<Atomic>) -> Result<Ticket> {
        let request = wire::encode_atomic(at.region, at.offset, op.into());
        self.engine().core.ask(at.ep, |token| Op::Fetch { token, request })
    }
}

/// # Safety
/// That of [`Region::from_raw`], for as long as the result lives.
unsafe fn in_flight(ranges: &[NonNull<[u8]>], is_writable: bool) -> Result<InFlight> {
    // SAFETY: no key names the regions, so only the result reaches the memory.
    let regions =
        Vec::from_iter(ranges.iter().map(|&it| unsafe { Region::unlisted(it, is_writable, Rights::None) }));
    Ok(InFlight::new(Local::Spans(regions.iter().map(Region::whole).collect()), is_writable, usize::MAX)?)
}

impl Core {
    fn ask(&mut self, ep: Ep, op: impl FnOnce(Token) -> Op) -> Result<Ticket> {
        self.endpoint(ep)?.pass(Gate::FENCED)?;
        let index = self.requests.open(Kind::Access)?;
        self.requests[index].notify = Notify::Queue;
        self.enqueue(ep, op(Requests::token(index)));
        Ok(self.requests.ticket(index))
    }
}
