//! Tagged messages of any length, matched as in MPI.
//!
//! A [`Tagged`] has the calls. A message goes to the oldest posted receive that it fits, and a receive takes the
//! oldest waiting message that fits it, so one sender's messages never overtake each other.
//!
//! ```
//! use uct_core::tag::{Filter, Tagged};
//! use uct_core::{Iface, Loopback, Settings, Transport};
//!
//! let mut tagged = Tagged::from(Loopback::open(None, &Settings::default())?);
//! let ep = tagged.connect(&tagged.address().to_vec())?;
//! tagged.send_blocking(ep, 7, b"hello")?;
//!
//! let mut sink = [0; 16];
//! let envelope = tagged.recv_blocking(Filter::tag(7), &mut sink)?;
//! assert_eq!(&sink[..envelope.len], b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod budget;
mod calls;
mod event;
mod filter;
mod give_up;
mod header;
mod multi;
mod orphan;
mod posted;
mod receive;
mod rendezvous;
mod send;
mod state;
mod tagged;
#[cfg(test)]
mod tests;
mod unexpected;

pub(crate) use budget::eager_cost;
pub use event::{Claim, Envelope, Event, OwnedCompletion, OwnedMessage, Receipt, Received, Sent};
pub use filter::Filter;
pub use give_up::Delivery;
pub use header::Header;
pub(crate) use header::Label;
pub(crate) use state::{Peer, Tags};
pub use tagged::Tagged;

#[doc(no_inline)]
pub use crate::{Done, Request, Scope, Ticket};
