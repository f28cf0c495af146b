//! The examples run, in the way that the README says.
#![cfg(feature = "posix")]

#[path = "support/cargo.rs"]
mod cargo;
#[path = "support/netns.rs"]
mod netns;
mod support;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use cargo::cargo;

/// Goes through cargo, so that a run of this test alone never meets a stale example.
fn example(name: &str) -> Command {
    let mut command = cargo();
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

/// The guide's server, which ends when this is dropped.
struct Server(Child);

impl Server {
    /// Returns it with the port that it listens at.
    fn start(command: &mut Command) -> (Self, String) {
        let _limit = support::time_limit(600);
        let (mut server, mut line) = (Self(command.stdout(Stdio::piped()).spawn().unwrap()), String::new());
        BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        (server, line.trim().rsplit_once(':').expect("it listens").1.to_owned())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
fn prints_as_in_the_guide(client: &mut Command, way: &str) {
    let output = run(client);
    assert!(output.ends_with(&format!("by {way}\n")), "{output}");
    assert!(include_str!("../docs/guide.md").contains(&output), "{output}");
}

#[test]
fn sums_on_one_host() {
    let (_server, port) = Server::start(example("sums").args(["serve", "127.0.0.1:0"]));
    let ask = ["ask", &format!("127.0.0.1:{port}")];
    prints_as_in_the_guide(example("sums").args(ask), "posix on memory");
    if cfg!(feature = "tcp") {
        prints_as_in_the_guide(example("sums").args(ask).env("UCT_TLS", "tcp"), "tcp on lo");
    }
}

#[test]
#[cfg(feature = "tcp")]
fn sums_on_two_hosts() {
    let Ok(hosts) = netns::Host::pair().inspect_err(|why| netns::skip(why)) else { return };
    let on = |host: &netns::Host, arguments: [&str; 2]| {
        let mut command = example("sums");
        host.adopt(command.args(arguments).env_remove("UCT_NET_DEVICES").env("UCT_LISTEN_SECRET", "sesame"));
        command
    };
    let (_server, port) = Server::start(&mut on(&hosts[0], ["serve", ":4000"]));
    prints_as_in_the_guide(&mut on(&hosts[1], ["ask", &format!("{}:{port}", netns::IPS[0])]), "tcp on eth0");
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
