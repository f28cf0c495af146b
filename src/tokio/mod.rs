//! Awaitable calls on any iface, under the feature `tokio`.
//!
//! An [`AsyncIface`] owns an iface, which a task progresses when its fd is readable. Its [`Endpoint`]s send,
//! receive and reach remote memory. Handles can be cloned and used by several tasks at once, and any future can
//! be dropped at any point without the loss of a message.
//!
//! ```
//! # #[cfg(feature = "self")]
//! # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
//! let iface = uct::tokio::AsyncIface::new(uct::open("self")?)?;
//! let ep = iface.connect(iface.address()).await?;
//! ep.send(7, b"hello").await?;
//! let message = ep.recv().await?.expect("the endpoint is open");
//! assert_eq!((message.id, &message.payload[..]), (7, &b"hello"[..]));
//! ep.close().await?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! # })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod endpoint;
mod iface;
mod inbox;
mod listener;
mod state;
mod wakeups;

pub use endpoint::Endpoint;
pub use iface::AsyncIface;
pub use inbox::OwnedMessage;
pub use listener::AsyncListener;
// For `uct-tag`, and no part of the API.
#[doc(hidden)]
pub use {
    endpoint::until,
    wakeups::{NO_RUNTIME, Wakeups},
};
