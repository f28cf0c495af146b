//! Requests on raw pointers, which end in one queue: the front for a binding to C.
//!
//! Each call gives a [`Ticket`], and [`Tagged::next_finished`] later gives that ticket back with the result. All wait in
//! order until their endpoint is up. Nothing here progresses.
//!
//! ```
//! use std::ptr::NonNull;
//!
//! use uct_core::raw::Until;
//! use uct_core::tag::{Filter, Header, Tagged};
//! use uct_core::{Iface, Loopback, Settings, Transport};
//!
//! let (mut head, mut tail) = ([0; 2], [0; 3]);
//! let mut tagged = Tagged::from(Loopback::open(None, &Settings::default())?);
//! let ep = tagged.connect(&tagged.address().to_vec())?;
//! // SAFETY: the memory outlives the iface, and is left alone until the receive has finished.
//! let receive = unsafe {
//!     tagged.send_raw(ep, Header::new(7), &[NonNull::from(&b"hello"[..])], Until::Sent)?;
//!     tagged.recv_raw(Filter::tag(7), &[NonNull::from(&mut head[..]), NonNull::from(&mut tail[..])])?
//! };
//! while tagged.next_finished().is_none_or(|finished| finished.ticket != receive) {
//!     tagged.progress();
//! }
//! assert_eq!((&head, &tail), (b"he", b"llo"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Safety
//! The ranges of one request hold at most `isize::MAX` bytes together. Until it has been taken from the queue, or the iface has been
//! dropped, they stay valid and no `&mut` to them is in use. Those of a receive or a get stay writable, with no `&` in use either.
//! Meanwhile no operation on that iface is given a [reserved token](crate::RESERVED_TOKEN).
#![allow(unsafe_code)]

mod access;
mod messages;

pub use access::Remote;
pub use messages::Until;

use crate::request::Notify;
use crate::tag::{Envelope, Tagged};
use crate::{Error, Iface, Result, Ticket, Tx};

/// The end of a raw request, or one message of a [multi-receive](Tagged::recv_many_raw).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Finished {
    /// The ticket that its call gave.
    pub ticket: Ticket,
    /// How it went.
    pub result: Result<()>,
    /// The message that a receive has got. A multi-receive that ends without one has none.
    pub message: Option<Envelope>,
    /// Where that starts in the memory of a multi-receive.
    pub offset: usize,
    /// The old value that an atomic has fetched.
    pub value: u64,
    /// Whether the memory is free again, which is so for all but the earlier messages of a multi-receive.
    pub is_last: bool,
}

impl<I: Iface> Tagged<I> {
    /// Takes the oldest raw request that has finished.
    pub fn next_finished(&mut self) -> Option<Finished> {
        let core = &mut self.engine().core;
        let index = core.requests.pop_finished()?;
        let entry = &core.requests[index];
        let mut finished = Finished {
            ticket: core.requests.ticket(index),
            result: entry.result(),
            message: entry.is_received().then_some(entry.envelope),
            offset: 0,
            value: entry.value,
            is_last: true,
        };
        match entry.notify {
            Notify::Whole => core.close_multi(index),
            Notify::Part { whole, offset } => {
                (finished.ticket, finished.offset) = (core.requests.ticket(whole), offset);
                core.requests.close_unowned(index);
                finished.is_last = core.take_part(whole);
            }
            _ => core.requests.close_unowned(index),
        }
        Some(finished)
    }

    /// The same, if that is a receive of one message which has succeeded. It is quicker, as it has less to tell.
    #[inline(always)]
    pub fn next_received(&mut self) -> Option<(Ticket, Envelope)> {
        let requests = &mut self.engine().core.requests;
        let index = requests.finished.first()?;
        let entry = &requests[index];
        if !entry.is_received() || !matches!(entry.notify, Notify::Queue) {
            return None;
        }
        let received = (requests.ticket(index), entry.envelope);
        requests.pop_finished();
        requests.close_unowned(index);
        Some(received)
    }

    /// Whether [`next_finished`](Self::next_finished) has anything to give.
    #[inline(always)]
    pub fn has_finished(&self) -> bool {
        self.core().requests.finished.first().is_some()
    }

    /// Takes back a raw receive that is waiting for a message, and returns whether it did. It then finishes with
    /// [`Error::Cancelled`].
    pub fn cancel_raw(&mut self, ticket: Ticket) -> bool {
        let core = &mut self.engine().core;
        let is_raw =
            core.requests.get(ticket).is_some_and(|it| matches!(it.notify, Notify::Queue | Notify::Whole));
        let is_withdrawn = is_raw && core.withdraw(ticket.index);
        if is_withdrawn {
            core.finish(ticket.index, Err(Error::Cancelled));
        }
        is_withdrawn
    }
}
