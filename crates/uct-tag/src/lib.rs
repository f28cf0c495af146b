//! Tagged messages of any size, matched as in MPI, over any [`uct::Iface`].
//!
//! A [`Tagged`] takes over an iface. A message goes to the oldest posted receive that it fits, and a receive
//! takes the oldest waiting message that fits it, so one sender's messages never overtake each other.
//!
//! ```
//! use uct::Iface;
//! use uct_tag::Filter;
//!
//! let mut tagged = uct_tag::open("self")?;
//! let ep = tagged.connect(&tagged.iface().address().to_vec())?;
//! tagged.send_blocking(ep, 7, b"hello")?;
//!
//! let mut sink = [0; 16];
//! let envelope = tagged.recv_blocking(Filter::tag(7), &mut sink)?;
//! assert_eq!(&sink[..envelope.len], b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod blocking;
mod borrow;
mod event;
mod fifo;
mod matching;
mod peer;
mod pump;
mod receive;
mod rendezvous;
pub mod settings;
mod shortcut;
mod state;
mod tagged;
#[cfg(feature = "tokio")]
pub mod tokio;
mod transfer;
mod wire;

pub use borrow::Scope;
pub use event::{Envelope, Event, Received, Sent};
pub use matching::{Filter, Ticket};
pub use tagged::{Receipt, Tagged};

/// Opens the named transport, or `auto`, with the [settings in the environment](settings::from_env).
///
/// # Errors
/// Those of [`uct::open`].
pub fn open(name: &str) -> Result<Tagged<uct::AnyIface>, uct::SetupError> {
    let settings = settings::from_env()?;
    Ok(Tagged::new(uct::open_with(name, None, &settings)?, &settings))
}
