//! A way in for clients that know only `host:port`.
//!
//! A [`Call`] brings a few bytes of private data to a [`Listener`], whose application accepts or rejects the
//! [`Request`] with a reply. Only an accepted client learns the iface's address, and so its secret. Then both sides
//! get an endpoint, which is this call's alone. If nothing better reaches the server, the connection to the listener
//! itself carries it. Between hosts all of it is encrypted, and with
//! [`LISTEN_SECRET`](crate::settings::LISTEN_SECRET) only clients who know that get as far as a request.
//!
//! A [`Listener`], a [`Call`] and an [`Accepting`] each have one fd, which is readable when their `poll` has
//! work, at a deadline too. None blocks, but to look up a host's name.
//!
//! ```
//! # #[cfg(feature = "posix")] {
//! use uct::listener::{Answer, Call, Listener};
//! use uct::{Iface, Settings};
//!
//! let (mut server, mut client) = (uct::open("posix")?, uct::open("posix")?);
//! let mut listener = Listener::bind("127.0.0.1:0", &Settings::default())?;
//! let mut call = Call::start(&listener.local_addr().to_string(), b"may I?", &Settings::default())?;
//!
//! let (mut accepting, mut server_ep) = (None, None);
//! let answer = loop {
//!     server.progress(|_, _| {});
//!     if let Some(request) = listener.poll() {
//!         assert_eq!(request.data(), b"may I?");
//!         accepting = Some(request.accept(&server, b"you may")?);
//!     }
//!     if let Some(accepting) = &mut accepting {
//!         server_ep = accepting.poll(&mut server)?;
//!     }
//!
//!     client.progress(|_, _| {});
//!     if let Some(answer) = call.poll(&mut client)? {
//!         break answer;
//!     }
//! };
//! assert!(server_ep.is_some());
//! assert!(matches!(answer, Answer::Accepted { reply, .. } if reply == b"you may"));
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use uct_core::listener::*;
