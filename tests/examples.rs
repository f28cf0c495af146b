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

#[test]
fn put_get() {
    assert_eq!(
        run(&mut example("put_get")),
        "visitor got: one-sided access\nowner found: ONE-SIDED ACCESS (visits: 1)\n"
    );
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

#[test]
#[cfg(feature = "tcp")]
fn echo() {
    use std::io::{BufRead, BufReader};

    /// Cargo has become the example by `exec`, so this ends the server itself.
    struct Server(std::process::Child);

    impl Drop for Server {
        fn drop(&mut self) {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }

    let _limit = support::time_limit(600);
    let mut server =
        Server(example("echo_server").arg("127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap());
    let line = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let place = line.strip_prefix("listening at ").unwrap();
    assert_eq!(run(example("echo_client").args([place, "one", "two words"])), "one\ntwo words\n");
    assert_eq!(run(example("echo_client").args([place, "again"])), "again\n");
}
