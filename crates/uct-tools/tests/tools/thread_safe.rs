//! `-M multi`, which runs a test through `uct::threads`.

use std::fs;

use rustix::process::Signal;

use crate::harness::{eventually, perftest, turn};
use crate::processes::{signal, start};
use crate::server::server;
use crate::ucx::batch;

const CASES: [&str; 14] = [
    "tag_lat",
    "tag_lat -s 100k -C",
    "tag_bw -s 100k -T 2",
    "tag_bw",
    "stream_lat",
    "stream_bw -s 100k",
    "ucp_am_lat",
    "am_bw -s 1k",
    "ucp_put_bw -s 100k",
    "ucp_get",
    "get_bw -s 100k",
    "ucp_fadd -s 4",
    "swap",
    "cswap",
];

#[test]
fn every_test_that_has_its_calls_delivers_every_byte() {
    let _turn = turn();
    let (server, port) = server("");
    let remote = format!("127.0.0.1 -p {port} -x tcp --verify");
    for (flags, transport) in [("--local", "posix"), ("--local --verify", "posix"), (&remote, "tcp")] {
        let ended = batch(&format!("-M multi -n 3 {flags}"), &CASES);
        let results = ended.results();
        assert!(results.len() == CASES.len() && ended.err.is_empty(), "{ended:?}");
        assert!(
            results.iter().all(|it| it["thread_safe"] == true && it["transport"] == transport),
            "{ended:?}"
        );
    }
    server.end().succeeded();
    let spoilt = batch("--local -M multi -n 3 -w 0 --verify --corrupt 2:1", &CASES);
    assert_eq!(spoilt.err.matches("verification failed").count(), CASES.len(), "{spoilt:?}");
}

#[test]
fn the_other_tests_run_as_usual_with_a_note() {
    let _turn = turn();
    let cases =
        ["tag_sync_bw", "ucp_put_lat", "ucp_add", "tag_bw -D iov", "tag_bw -U", "ucp_get -z", "tag_lat -l"];
    for case in cases {
        let ended = perftest(&format!("--local -M multi -n 3 --json -t {case}"));
        assert!(
            ended.result()["thread_safe"].is_null() && ended.err.contains("-M multi is ignored"),
            "{ended:?}"
        );
    }
    assert!(perftest("--local -M multi -n 3 -t tag_bw -O 4").err.contains("-O is ignored"));
}

#[test]
fn it_has_a_progress_thread_and_notices_the_death_of_the_peer() {
    let _turn = turn();
    for test in ["tag_bw -s 1M", "stream_lat", "put_bw"] {
        let (running, peer) = start(&format!("-M multi -t {test}"));
        let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).ok();
        let tasks = || fs::read_dir(format!("/proc/{}/task", running.child.id())).ok();
        eventually("the thread", || tasks()?.flatten().filter_map(name).find(|it| it == "uct-progress\n"));
        signal(peer, Signal::KILL);
        running.end().failed_with("the peer died");
    }
}
