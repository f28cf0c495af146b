//! Tagged messages of any size, matched as in MPI: [`uct::tag`] as a crate, with the default transports.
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

pub use uct::tag::*;

/// The settings of tagged messaging.
pub mod settings {
    pub use uct::settings::{TAG_BUDGET, TAG_EAGER_MAX, TAG_MAX_ALLOC, TAG_MAX_POSTED, TAG_MAX_QUEUED};
    pub use uct::{schema, settings_from_env as from_env};
}

/// Awaitable tagged messages, under the feature `tokio`.
#[cfg(feature = "tokio")]
pub mod tokio {
    pub use uct::tokio::AsyncTagged;
}
