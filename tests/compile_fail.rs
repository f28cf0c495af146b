//! Misuse that must not compile. Each case is generic over the transport, so its errors name no internals.

mod support;

use std::env;
use std::io::{self, Write};
use std::process::Command;

/// Compilers word their errors differently. To move on, change this and run with `TRYBUILD=overwrite`.
const EXPECTED_OUTPUT_IS_FROM: &str = "rustc 1.95.";

#[test]
fn misuse_does_not_compile() {
    // The dependencies are checked once more, in a directory of trybuild's own.
    let _limit = support::time_limit(900);
    let version = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into())).arg("-V").output().unwrap();
    if !version.stdout.starts_with(EXPECTED_OUTPUT_IS_FROM.as_bytes()) {
        let note = format!("skipped: the expected compiler errors are those of {EXPECTED_OUTPUT_IS_FROM}x\n");
        return io::stderr().write_all(note.as_bytes()).unwrap();
    }
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*.rs");
}
