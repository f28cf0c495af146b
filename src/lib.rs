//! Active messages, put, get and atomics between processes: a transport layer in the shape of UCX's UCT.
//!
//! An [`Iface`] is one thread's access to one transport. Hand its [address](Iface::address) to a peer by any
//! means, [connect](Iface::connect), send through [`Tx`], and call [`progress`](Iface::progress) to learn what
//! happened. No call blocks, but for [`Iface::wait`] and those of [`IfaceExt`], and none needs `unsafe`.
//!
//! ```
//! # #[cfg(feature = "self")] {
//! use uct::{Event, Iface, IfaceExt, Tx};
//!
//! let mut iface = uct::open("self")?;
//! let ep = iface.connect(&iface.address().to_vec())?;
//!
//! // A send gives `WouldBlock` until the endpoint is up; `retry` progresses meanwhile.
//! iface.retry(|iface| iface.am_short(ep, 7, b"hello"), |_, _| {})?;
//!
//! let mut received = None;
//! while received.is_none() {
//!     iface.wait(None)?;
//!     iface.progress(|_, event| {
//!         if let Event::Message(message) = event {
//!             received = Some((message.id, message.payload.to_vec()));
//!         }
//!     });
//! }
//! assert_eq!(received, Some((7, b"hello".to_vec())));
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Transports
//!
//! Each but `auto` has a cargo feature of its name, and all are on by default.
//!
//! | Name | Type | Reaches |
//! |---|---|---|
//! | `self` | `Loopback` | the iface itself |
//! | `posix` | `Posix` | processes on this host, through shared memory |
//! | `sysv` | `Sysv` | those of one user and IPC namespace, through System V segments |
//! | `cma` | `Cma` | processes on this host, and their private memory by cross-memory attach |
//! | `xpmem` | `Xpmem` | the same, and any of their pages through the XPMEM kernel module |
//! | `rc` | `Rc` | any host, through InfiniBand or RoCE |
//! | `tcp` | `Tcp` | any host, over IPv4 or IPv6, encrypted |
//! | `auto` | [`Worker`] | each peer through the best of those |
//!
//! [`open`] and [`open_with`] choose one by name at run time. That costs nothing, since every type is the same engine.
//!
//! A program whose peers may be on this host or another wants `open("auto")`: the [`Worker`] has one address and
//! one fd, and chooses for each peer.
//!
//! [`devices`] tells what works on this machine, and [`settings`] what can be tuned.
//!
//! # Tagged messages
//!
//! The module [`tag`] has messages of any length, matched as in MPI. They share a worker with everything else.
//! The module [`raw`] has the same requests on raw pointers, for bindings to C.
//!
//! # Memory
//!
//! A [`Region`] is memory that peers may put to, get from and apply atomics to. A [`Buffer`] is memory that
//! only its holder touches, for zero-copy calls. [`IfaceExt`] does the same work on plain slices.
//! A [`SharedVec`] shares a vector of any [`Plain`] type without a copy.
//!
//! # Servers, threads and async
//!
//! The module [`threads`] has handles that many threads can block on, with progress in the background. The feature `tokio` adds
//! the module of that name, whose calls can be awaited. With either, `listen` and `dial` connect by `host:port`, and each
//! endpoint has a byte [`Stream`]. A [`listener`] lets a server choose among its clients.
//!
//! The [`prelude`] brings the traits, and [`AnyError`] is one error for `?`.
//!
//! # Other crates
//!
//! | For | Add |
//! |---|---|
//! | ranks and addresses under `mpirun` or `srun` | `uct-pmix` |
//! | the tests of a [transport] of your own | `uct-conformance` |
//!
//! Items that these pages do not show are no part of the API, and may change in any release.

mod builtin;
mod discovery;
pub mod listener;
pub mod prelude;
pub mod settings;
mod shared;
pub mod tag;
pub mod threads;
mod tls;
#[cfg(feature = "tokio")]
pub mod tokio;
mod worker;

#[allow(unused_imports, unreachable_pub, reason = "a build may have no transport")]
pub use builtin::types::*;
pub use bytes;
pub use discovery::{
    devices, open, open_with, schema, settings_from_env, settings_from_env_with, transports,
};
pub use ucs;
pub use uct_core::transport::{InFlight, Piece};
pub use uct_core::{
    AnyError, Atomic, AtomicOp, Attributes, Backoff, Buffer, Choice, Completion, Device, Domain, Done, Ep,
    Error, Event, Features, HasSender, Iface, IfaceExt, Kept, Limit, Local, Malformed, Message, Outcome,
    Packer, Payload, PeerId, Plain, Posted, RESERVED_TOKEN, Reason, Refused, Region, Request, Result,
    Retired, Returned, Returning, Rights, Rkey, Scope, Sender, Settings, SetupError, SharedVec, Span, Status,
    Stream, Ticket, Token, Transport, Tx, iface, raw, transport,
};
#[cfg(feature = "rc")]
pub use uct_ib::rcache;
pub use worker::{AnyIface, Worker};

#[cfg(all(doctest, feature = "posix"))]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "posix"))]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

#[cfg(all(doctest, feature = "posix"))]
#[doc = include_str!("../docs/messages.md")]
struct Messages;

#[cfg(all(doctest, feature = "posix"))]
#[doc = include_str!("../docs/servers.md")]
struct Servers;

#[cfg(all(doctest, feature = "posix"))]
#[doc = include_str!("../docs/transports.md")]
struct Transports;
