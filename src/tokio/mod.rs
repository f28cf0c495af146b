//! Awaitable calls on any iface, under the feature `tokio`.
//!
//! An [`AsyncIface`] owns an iface, which a task progresses when its fd is readable. Its [`Endpoint`]s send,
//! receive, reach remote memory and have a [byte stream](AsyncStream), and an [`AsyncTagged`] has the calls for tagged messages.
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

mod calls;
mod deadlines;
mod driver;
mod io;
mod listener;
mod wakeups;

pub use listener::AsyncListener;

use crate::SetupError;
pub use crate::shared::endpoint::Endpoint;
pub use crate::shared::iface::AsyncIface;
pub use crate::shared::peers::{PeerEvent, Peers};
pub use crate::shared::stream::AsyncStream;
pub use crate::shared::tagged::AsyncTagged;
pub use crate::tag::OwnedMessage;

/// Opens a transport as [`uct::open`](crate::open) does, and spawns the task that progresses it.
///
/// # Errors
/// The same, or if the system has no fd to give.
///
/// # Panics
/// Outside a tokio runtime with I/O enabled.
pub fn open(name: &str) -> Result<AsyncIface, SetupError> {
    AsyncIface::new(crate::open(name)?).map_err(|error| SetupError::new(format!("drive {name}"), error))
}
