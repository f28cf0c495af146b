//! What several test programs share.
#![allow(dead_code, reason = "each uses only some of it")]

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

/// Ends the process unless the result is dropped within `seconds`.
#[must_use]
pub(crate) fn time_limit(seconds: u64) -> impl Sized {
    let (guard, dropped) = mpsc::channel::<()>();
    let test = thread::current();
    thread::spawn(move || {
        if dropped.recv_timeout(Duration::from_secs(seconds)) == Err(RecvTimeoutError::Timeout) {
            let _ =
                writeln!(io::stderr(), "{} ran for more than {seconds} s", test.name().unwrap_or("a test"));
            process::exit(1);
        }
    });
    guard
}

/// The transports of this build, less those that need a device or a permission which this machine lacks.
pub(crate) fn usable_transports() -> impl Iterator<Item = &'static str> {
    uct::transports().iter().copied().filter(|name| {
        let missing = uct::open_with(name, None, &uct::Settings::default())
            .err()
            .filter(|_| !["self", "posix"].contains(name));
        missing
            .inspect(|why| _ = io::stderr().write_all(format!("SKIPPED {name}: {why}\n").as_bytes()))
            .is_none()
    })
}
