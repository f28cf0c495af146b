//! Blocking calls from many threads, with progress in the background and no runtime.
//!
//! A [`SharedIface`] and its [`Endpoint`]s can be cloned and sent to any thread. A call that waits progresses the iface
//! for a moment and then sleeps. Whenever no call does, a thread of the iface takes over, so clients are let in, gets are served
//! and long messages move while the program computes. That thread sleeps when there is nothing to do.
//!
//! ```
//! # #[cfg(feature = "posix")] {
//! let (server, client) = (uct::threads::open("posix")?, uct::threads::open("posix")?);
//! let place = server.listen("127.0.0.1:0")?.to_string();
//! let to_server = client.dial(&place)?;
//! let to_client = server.incoming()?;
//!
//! let sender = std::thread::spawn(move || to_server.send_tagged(7, &[0.5_f32; 100_000]));
//! assert_eq!(to_client.recv_tagged_vec::<f32>(7)?, [0.5; 100_000]);
//! sender.join().unwrap()?;
//! # }
//! # Ok::<(), uct::AnyError>(())
//! ```
//!
//! The handles share one lock. For the lowest latency, give each thread a [`Tagged`](crate::tag::Tagged) of its own.
//! The child of a `fork` must neither use nor drop them, as a thread that it lacks may hold that lock.

mod endpoint;
mod iface;
mod lend;
mod stream;
mod wait;

pub use endpoint::Endpoint;
pub use iface::SharedIface;
pub use stream::SharedStream;

use crate::SetupError;

/// Opens a transport as [`uct::open`](crate::open) does, and starts the thread that progresses it.
///
/// # Errors
/// The same, or if the system has no thread or fd to give.
pub fn open(name: &str) -> Result<SharedIface, SetupError> {
    SharedIface::new(crate::open(name)?).map_err(|error| SetupError::new(format!("drive {name}"), error))
}
