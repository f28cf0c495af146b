//! Awaitable calls on any iface, under the feature `tokio`.
//!
//! An [`AsyncIface`] owns an iface, which a task progresses when its fd is readable. Its [`Endpoint`]s send,
//! receive and reach remote memory, and an [`AsyncTagged`] has the calls for tagged messages.
//!
//! Handles can be cloned and used by several tasks at once, and any future can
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
mod request;
mod spin;
mod state;
mod tagged;
mod wakeups;

pub use endpoint::Endpoint;
pub use iface::AsyncIface;
pub use listener::AsyncListener;
pub use tagged::AsyncTagged;

pub use crate::tag::OwnedMessage;
