//! The contract of a `uct` transport, as tests that run between real processes.
//!
//! One line in a file under `tests/` gives one `#[test]` for each case:
//!
//! ```
//! uct_conformance::suite!(uct_core::Loopback);
//! ```
//!
//! Options follow the type, as in `suite!(Rc, device = "rxe0", optional = true)`. They are the methods of
//! [`Subject`]. What applies is decided from the transport's [`Attributes`](uct_core::Attributes). A case that
//! does not apply passes, and prints `SKIPPED`, its name and the reason, also without `--nocapture`.
//!
//! The cases need messages of 4000 bytes, and room for 15 short ones to a peer that is not progressing.
//!
//! On a slow machine, set `CONFORMANCE_SLOWDOWN` to a factor from 1 to 1000. It multiplies every deadline and
//! divides every number of repeats.
//!
//! What needs knowledge of the transport is left to its own tests: a peer that corrupts its rings or sockets,
//! counters that wrap, namespaces and lost packets. [`case!`] gives those the same processes and helpers.

#[doc(hidden)] // For the macros, and no part of the API.
pub mod cases;
mod counting;
mod harness;
mod node;
mod pattern;
mod subject;

pub use counting::CountingAllocator;
#[doc(hidden)] // For the macros, and no part of the API.
pub use harness::run;
pub use harness::{Channel, Peer, Role, Test, deny_call, repeats, scaled};
pub use node::{Done, Log, Node, Received, Side};
pub use pattern::{numbered, pattern};
pub use subject::{Subject, edited, with_another_secret};

/// Runs the whole suite on a transport, and makes [`CountingAllocator`] the global allocator.
#[macro_export]
macro_rules! suite {
    ($($subject:tt)+) => {
        #[global_allocator]
        static CONFORMANCE_ALLOCATOR: $crate::CountingAllocator = $crate::CountingAllocator;

        $crate::cases!($($subject)+);
    };
}

/// Runs the body of a `#[test]` function in a process of its own, with a time limit. It must be all that the
/// function does, since each of the case's processes runs that function again.
///
/// ```no_run
/// use uct_conformance::{Subject, case};
///
/// // #[test]
/// fn a_message_crosses() {
///     case!(Subject::of::<uct_core::Loopback>(), |t| {
///         t.pair(|side, ep| {
///             side.send_numbered(ep, 0..1);
///             side.expect_numbered(ep, 0..1);
///         });
///     });
/// }
/// ```
#[macro_export]
macro_rules! case {
    ($subject:expr, $body:expr $(,)?) => {{
        fn here() {}
        $crate::run(::std::any::type_name_of_val(&here), $subject, $body)
    }};
}
