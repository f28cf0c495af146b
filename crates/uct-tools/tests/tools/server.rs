//! A server and its clients, all on the loopback interface.

use std::fs::File;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use uct::listener::{Answer, Call, Listener};
use uct::{AnyIface, Event, Iface, Settings, Tx};

use crate::batch::{check_recovery, failures_under_way};
use crate::harness::{PERFTEST, Running, command, eventually, perftest, run, skip, turn, write};

const GREETING: &[u8] = b"uct-perftest\x04";

pub(crate) fn server(flags: &str) -> (Running, u16) {
    server_from(&mut command(&format!("--bind 127.0.0.1 -p 0 {flags}")))
}

fn server_from(command: &mut Command) -> (Running, u16) {
    let server = Running::start(command);
    let port = eventually("the port", || {
        server.printed("out").strip_suffix('\n')?.split_once("127.0.0.1:")?.1.parse().ok()
    });
    (server, port)
}

fn stray(port: u16, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

fn call(port: u16, greeting: &[u8]) -> (AnyIface, Answer) {
    let mut iface = uct::open_with("tcp", Some("lo"), &Settings::default()).unwrap();
    let mut call = Call::start(&format!("127.0.0.1:{port}"), greeting, &Settings::default()).unwrap();
    let answer = eventually("the answer", || {
        iface.progress(|_, _| {});
        call.poll(&mut iface).unwrap()
    });
    (iface, answer)
}

/// All that the server says to a client that sends `bytes` first.
fn answer_to(port: u16, bytes: &[u8]) -> String {
    let (mut iface, accepted) = call(port, GREETING);
    iface.am_short(accepted.into_ep().unwrap(), 0, bytes).unwrap();
    let (mut answer, mut has_ended) = (Vec::new(), false);
    eventually("the hang-up", || {
        iface.progress(|_, event| match event {
            Event::Message(message) => answer.extend(message.payload.to_vec()),
            _ => has_ended |= matches!(event, Event::Closed(_) | Event::Failed(..)),
        });
        has_ended.then(|| String::from_utf8_lossy(&answer).into_owned())
    })
}

fn answer(port: u16, message: &Value) -> String {
    let body = message.to_string();
    answer_to(port, &[&(body.len() as u32).to_le_bytes(), body.as_bytes()].concat())
}

#[test]
fn the_server_learns_everything_from_its_client_and_then_ends() {
    let _turn = turn();
    let (server, port) = server("");
    let results =
        perftest(&format!("127.0.0.1 -p {port} -t put_bw --sweep 1k..4k -n 50 --verify --json")).results();
    assert_eq!(results.iter().map(|result| &result["size"]).collect::<Vec<_>>(), [1024, 2048, 4096]);
    assert!(server.end().succeeded().contains("Accepted connection"));
}

#[test]
fn a_script_may_give_both_sides_the_same_flags() {
    let _turn = turn();
    let flags = "-t am_lat -x posix -d memory -D bcopy -s 64 -n 100 -w 10 -O 1 -W 8 -H 8 -R 50 -m host -E sleep -f -N";
    for flags in [flags, "-t am_lat -n 10 -x mm -d sysv"] {
        let (server, port) = server(flags);
        perftest(&format!("{flags} -p {port} 127.0.0.1")).succeeded();
        server.end().succeeded();
    }
}

#[test]
fn stray_connections_neither_end_nor_hold_up_the_server() {
    let _turn = turn();
    let (server, port) = server("");
    let _silent: Vec<_> = (0..100).map(|_| stray(port, b"")).collect();
    let _halfway = stray(port, b"UCT");
    for bytes in [&b""[..], b"GET / HTTP/1.1\r\n\r\n", b"uct-perftest\x02"] {
        drop(stray(port, bytes));
    }
    for greeting in [&b""[..], b"uct-perftest\x05"] {
        assert!(matches!(call(port, greeting).1, Answer::Rejected { reply, .. } if reply == GREETING));
    }
    eventually("the report", || server.printed("err").find("version 5"));
    drop(call(port, GREETING));
    assert!(answer_to(port, b"\xff\xff\xff\xff").contains("above the limit"));
    assert!(answer_to(port, b"\x03\0\0\0{{{").contains("malformed"));
    assert!(answer(port, &json!("bye")).contains("out of turn"));

    let client = perftest(&format!("127.0.0.1 -p {port} -t am_bw -n 100 --json"));
    assert!(client.result()["test"] == "am_bw" && client.took < Duration::from_secs(4), "{client:?}");
    server.end().succeeded();
}

#[test]
fn the_server_limits_what_a_client_can_make_it_allocate() {
    let _turn = turn();
    let (server, port) = server("--max-memory 16M");
    perftest(&format!("127.0.0.1 -p {port} -t put_bw -s 32M"))
        .failed_with("limit of 16M; raise its --max-memory");

    let request = |parts: Value, outstanding: u64| {
        let spec = json!({
            "test": "put_lat", "transport": "posix", "parts": parts, "outstanding": outstanding,
            "wait": "spin", "verify": false, "fresh": false,
        });
        answer(port, &json!({ "run": spec }))
    };
    assert!(request(json!([u64::MAX, 2]), 1).contains("above the limit"));
    assert!(request(json!([8]), u64::MAX).contains("-O takes"));
    assert!(request(json!([]), 1).contains("-s takes"));
    assert!(request(json!(vec![1; 1024]), 65536).contains("--max-memory"));
    let crowd = json!({
        "test": "alltoall", "transport": "posix", "parts": [8], "outstanding": 1, "wait": "spin", "verify": false, "fresh": false,
    });
    assert!(answer(port, &json!({ "run": crowd })).contains("needs --local"));

    perftest(&format!("127.0.0.1 -p {port} -t put_bw -s 1M -n 10")).succeeded();
    server.end().succeeded();
}

#[test]
fn both_sides_report_a_failed_test() {
    let _turn = turn();
    for test in ["am_bw", "get"] {
        let (server, port) = server("");
        perftest(&format!("127.0.0.1 -p {port} -t {test} -n 99 --verify --corrupt 5:3"))
            .failed_with("byte 3 of");
        server.end().failed_with("byte 3 of");
    }
}

#[test]
fn a_batch_goes_on_after_a_refusal_or_a_failure() {
    let _turn = turn();
    let (server, port) = server("--max-memory 100M");
    let batch = "bad -t put_bw -s 64M\ngood -t tag_bw -T 2\n".repeat(2) + &failures_under_way();
    let folder = TempDir::new().unwrap();
    let ended =
        run(command(&format!("127.0.0.1 -p {port} -n 10 --json -b")).arg(write(&folder, "cases", &batch)));
    check_recovery(&ended, &batch);
    server.end().succeeded();
}

#[test]
fn the_server_ends_when_its_client_dies() {
    let _turn = turn();
    let (server, port) = server("");
    let client = Running::start(&mut command(&format!("127.0.0.1 -p {port} -t put_bw -n 1e12")));
    eventually("the test", || server.printed("out").find("Accepted"));
    drop(client);
    server.end().failed_with("the peer");
}

#[test]
fn a_port_in_use_and_a_wrong_server_are_explained() {
    let _turn = turn();
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = other.local_addr().unwrap().port();
    perftest(&format!("--bind 127.0.0.1 -p {port}")).failed_with("cannot listen on 127.0.0.1");

    other.set_nonblocking(true).unwrap();
    let client = Running::start(&mut command(&format!("127.0.0.1 -p {port} -t am_lat")));
    let (mut stream, _) = eventually("the client", || other.accept().ok());
    stream.write_all(b"SSH-2.0-OpenSSH").unwrap();
    client.end().failed_with("something other than a uct listener");

    let mut other = Listener::bind("127.0.0.1:0", &Settings::default()).unwrap();
    for (reply, words) in [(&b"no"[..], "not uct-perftest"), (b"uct-perftest\x07", "version 7")] {
        let flags = format!("127.0.0.1 -p {} -t am_lat", other.local_addr().port());
        let client = Running::start(&mut command(&flags));
        eventually("the client", || other.poll()).reject(reply).unwrap();
        client.end().failed_with(words);
    }
}

#[test]
fn a_server_with_a_secret_serves_only_those_who_know_it() {
    let _turn = turn();
    let (server, port) = server_from(command("--bind 127.0.0.1 -p 0").env("UCT_LISTEN_SECRET", "sesame"));
    let mut client = command(&format!("127.0.0.1 -p {port} -t am_bw -n 10"));
    run(&mut client).failed_with("UCT_LISTEN_SECRET");
    run(client.env("UCT_LISTEN_SECRET", "sesame")).succeeded();
    server.end().succeeded();
}

#[test]
fn a_client_of_another_user_reads_why_sysv_refuses_it() {
    let _turn = turn();
    if !rustix::process::geteuid().is_root() {
        return skip("it needs the privilege to become another user");
    }
    // The other user may have no way into the folder of the build.
    let program = File::open(PERFTEST).unwrap();
    for test in ["am_lat", "put_bw", "tag_lat"] {
        let (server, port) = server("");
        let mut client = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
        client.args(["127.0.0.1", "-p", &port.to_string(), "-x", "sysv", "-t", test]).uid(65534);
        run(&mut client).failed_with("another user");
        server.end().failed_with("another user");
    }
}

#[test]
fn a_missing_server_is_one_line() {
    use rustix::net::{AddressFamily, SocketType, bind, getsockname, socket};

    // A socket that is bound but not listening keeps the port from anyone else.
    let reserved = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&reserved, &std::net::SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let port = std::net::SocketAddr::try_from(getsockname(&reserved).unwrap()).unwrap().port();
    perftest(&format!("127.0.0.1 -p {port} -t am_lat")).failed_with("refused");
}
