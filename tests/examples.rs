//! The examples run, in the way that the README says.
#![cfg(feature = "posix")]

mod support;

use std::process::{Command, Stdio};

/// Goes through cargo, so that a run of this test alone never meets a stale example.
fn example(name: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command
        .args(["run", "--quiet", "--offline", "--features", "tokio", "--example", name, "--"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("UCT_NET_DEVICES", "lo")
        .stdin(Stdio::null());
    command
}

fn run(command: &mut Command) -> String {
    // The example may have to be built first.
    let _limit = support::time_limit(600);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn hello() {
    assert_eq!(run(&mut example("hello")), "server got: hello\nclient got: hello, world\n");
}

const KV_RESULT: &str = "4 writers raised each of 16 counters to 400\n";

#[test]
fn kv_on_shared_memory() {
    assert_eq!(run(&mut example("kv")), KV_RESULT);
    assert_eq!(run(example("kv").arg("posix")), KV_RESULT);
}

#[test]
#[cfg(feature = "tcp")]
fn kv_on_tcp() {
    assert_eq!(run(example("kv").arg("tcp")), KV_RESULT);
}

#[test]
fn transport() {
    assert_eq!(run(&mut example("transport")), "1048576 bytes came back reversed over pipes\n");
}

#[track_caller]
fn prints_on_auto_and_tcp(name: &str, expected: &str) {
    for transports in ["all", "tcp"].into_iter().take(1 + usize::from(cfg!(feature = "tcp"))) {
        assert_eq!(run(example(name).env("UCT_TLS", transports)), expected, "on {transports}");
    }
}

#[test]
fn tensors() {
    prints_on_auto_and_tcp(
        "tensors",
        "2 clients pulled their tensors, and the server has its 16777216 values back\n",
    );
}

#[test]
fn rpc() {
    let line = |round| format!("the {round} server answered 64 calls, missed a deadline, and was killed\n");
    prints_on_auto_and_tcp("rpc", &["first", "restarted"].map(line).concat());
}

#[test]
fn halo() {
    let line = |rank| format!("rank {rank} has the rows that one process computes\n");
    prints_on_auto_and_tcp("halo", &[3, 2, 1, 0].map(line).concat());
}

#[test]
fn http() {
    let line = |len| format!("200 OK: {len} bytes came back reversed\n");
    prints_on_auto_and_tcp("http", &[0, 100, 10_000_000].map(line).concat());
}
