//! A time limit for tests under any test runner.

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
