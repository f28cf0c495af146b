//! Tagged messages of any length, matched as in MPI.
//!
//! A message goes to the oldest posted receive that it fits, and a receive takes the oldest waiting message that
//! fits it, so one sender's messages never overtake each other.
//!
//! ```
//! # #[cfg(feature = "self")] {
//! use uct::Iface;
//! use uct::tag::Filter;
//!
//! let mut tagged = uct::tag::open("self")?;
//! let ep = tagged.connect(&tagged.address().to_vec())?;
//! tagged.send_blocking(ep, 7, b"hello")?;
//!
//! let mut sink = [0; 16];
//! let envelope = tagged.recv_blocking(Filter::tag(7), &mut sink)?;
//! assert_eq!(&sink[..envelope.len], b"hello");
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use uct_core::tag::*;

use crate::{AnyIface, SetupError};

/// As [`uct::open`](crate::open), with the calls for tagged messages.
///
/// # Errors
/// The same.
pub fn open(name: &str) -> Result<Tagged<AnyIface>, SetupError> {
    crate::open(name).map(Tagged::from)
}
