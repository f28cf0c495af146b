//! The examples run, in the way that the README says.
#![cfg(feature = "posix")]

mod support;

use std::process::{Command, Stdio};

/// Goes through cargo, so that a run of this test alone never meets a stale example.
fn run(example: &str) -> String {
    // The example may have to be built first.
    let _limit = support::time_limit(600);
    let output = Command::new(env!("CARGO"))
        .args(["run", "--quiet", "--offline", "--example", example])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stdin(Stdio::null())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn hello() {
    assert_eq!(run("hello"), "server got: hello\nclient got: hello, world\n");
}

#[test]
fn put_get() {
    assert_eq!(run("put_get"), "visitor got: one-sided access\nowner found: ONE-SIDED ACCESS (visits: 1)\n");
}
