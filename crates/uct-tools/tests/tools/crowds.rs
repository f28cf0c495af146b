//! Jobs of many ranks, and idle peers.

use rustix::process::{Resource, Signal, getrlimit};
use serde_json::Value;

use crate::harness::{
    Ended, PERFTEST, Running, command, eventually, perftest, run, skip, turn, usable_transports,
};
use crate::processes::{children, is_gone, signal, status};

fn number(result: &Value, field: &str) -> u64 {
    result[field].as_u64().unwrap_or_else(|| panic!("no {field} in {result}"))
}

/// Runs a job with this limit on the fds of each process.
fn with_fds(limit: u64, words: &str) -> Ended {
    let script = format!("ulimit -n {limit} && exec \"$0\" {words}");
    run(std::process::Command::new("sh").args(["-c", &script, PERFTEST]))
}

/// Starts a test that never ends, and returns it with the processes that it has started once they have connected.
fn start(words: &str, processes: usize) -> (Running, Vec<u32>) {
    let running = Running::start(&mut command(&format!("--local -n 1e12 -x posix {words}")));
    let has_ring = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains("uct-ring"))
    };
    let pids = eventually("the ranks", || {
        Some(children(running.child.id())).filter(|pids| pids.len() == processes && pids.iter().all(has_ring))
    });
    (running, pids)
}

#[test]
fn every_pair_exchanges_messages_on_every_transport() {
    let _turn = turn();
    for transport in usable_transports().filter(|&name| name != "self") {
        let device = if transport == "tcp" { "-d lo" } else { "" };
        let result = perftest(&format!(
            "--local --ranks 5 -t alltoall -x {transport} {device} -s 3k -n 20 -w 3 --json"
        ));
        let result = result.result();
        assert_eq!(result["transport"], if transport == "auto" { "posix" } else { transport });
        assert_eq!(
            ["ranks", "processes", "messages"].map(|field| number(&result, field)),
            [5, 5, 5 * 4 * 20]
        );
        assert!(number(&result, "connect_ns") > 0 && number(&result, "open_ns") > 0, "{result}");
    }
    assert!(perftest("--local -t alltoall").succeeded().contains("memory"));
    assert!(
        perftest("--local -t alltoone -v").succeeded().contains("connect_ns,elapsed_ns,memory_bytes,fds\n")
    );
}

#[test]
fn an_endpoint_costs_two_fds_and_about_a_page() {
    let _turn = turn();
    let [few, many] =
        [8, 64].map(|ranks| with_fds(256, &format!("--local --ranks {ranks} -t alltoall --json")));
    let [few, many] = [few.result(), many.result()];
    assert!((64 - 8..=2 * (64 - 8)).contains(&(number(&many, "fds") - number(&few, "fds"))), "{few} {many}");
    let rings = 64 * 63 * rustix::param::page_size() as u64;
    assert!(number(&many, "memory_bytes") > rings, "{many}");
    assert!(number(&many, "memory_bytes") - number(&many, "pss_bytes") < rings / 8, "{many}");
}

#[test]
fn one_tcp_iface_serves_ten_thousand_endpoints() {
    const FDS: u64 = 10_100;
    let _turn = turn();
    if getrlimit(Resource::Nofile).maximum.is_some_and(|most| most < FDS) {
        return skip("10,000 endpoints need a higher hard limit on fds (ulimit -Hn)");
    }
    let result = with_fds(FDS, "--local --ranks 10001 -t alltoone -x tcp -d lo -n 1 --json").result();
    assert_eq!(number(&result, "messages"), 2 * 10_000);
    assert!(number(&result, "fds") > 10_000, "{result}");
}

#[test]
fn a_wrong_byte_is_found() {
    let _turn = turn();
    perftest("--local --ranks 2 -t alltoall --verify --corrupt 2:5")
        .failed_with("rank 1: the peer reports: message 2 of rank 0: verification failed: byte 5");
}

#[test]
fn a_job_that_cannot_run_is_one_line() {
    let _turn = turn();
    for (words, problem) in [
        ("--local -t alltoall --ranks 1", "2 to 1024 ranks"),
        ("--local -t alltoall --ranks 1025", "2 to 1024 ranks"),
        ("--local -t alltoone --ranks 16385", "the limit is 16384"),
        ("--local -t alltoall --ranks -3", "--ranks"),
        ("--local -t am_lat --ranks 3", "--ranks is for alltoall"),
        ("-t alltoall --ranks 3", "need --local"),
        ("-t alltoall", "needs --local"),
        ("127.0.0.1 -t am_lat --idle-peers 3", "need --local"),
        ("--local -t alltoall -x self", "cannot run in one process"),
        ("--local -t alltoall -s 1G", "above auto's limit"),
        ("--local -t alltoall -R 99", "takes no -R"),
        ("--local -t alltoall -D zcopy", "no zcopy layout"),
        ("--local -t mpool --idle-peers 1", "no idle peers"),
    ] {
        perftest(words).failed_with(problem);
    }
    // Each rank that turns a caller away says so too.
    let mut crowded = with_fds(64, "--local -t alltoall -x posix --ranks 40");
    crowded.err =
        crowded.err.split_inclusive('\n').filter(|line| !line.starts_with("uct: warning: callers")).collect();
    crowded.failed_with("RLIMIT_NOFILE");
    with_fds(32, "--local -t alltoone -x posix --ranks 40").failed_with("Too many open files");
}

#[test]
fn the_death_of_a_rank_is_one_line_and_ends_the_others() {
    let _turn = turn();
    let (running, ranks) = start("-t alltoall --ranks 4", 4);
    signal(ranks[2], Signal::KILL);
    running.end().failed_with("rank ");
    assert!(ranks.into_iter().all(is_gone));
}

#[test]
fn ranks_sleep_while_they_wait_and_end_with_their_parent() {
    let _turn = turn();
    let (running, ranks) = start("-t alltoone --ranks 4", 4);
    ranks[1..].iter().for_each(|&rank| signal(rank, Signal::STOP));
    eventually("sleep", || status(ranks[0], "State").filter(|state| state.starts_with('S')));
    signal(running.child.id(), Signal::KILL);
    eventually("their end", || ranks.iter().all(|&rank| is_gone(rank)).then_some(()));
}

#[test]
fn each_side_has_its_idle_peers_throughout() {
    let _turn = turn();
    for test in ["am_lat", "put_bw", "tag_lat", "am_lat -l", "am_lat -x tcp -d lo"] {
        let result = perftest(&format!("--local -t {test} --idle-peers 3 -n 100 --json")).result();
        assert_eq!(result["idle_peers"], 3);
    }
    let (running, started) = start("-t am_lat --idle-peers 3", 4);
    let theirs = eventually("the other side's", || {
        Some(Vec::from_iter(started.iter().flat_map(|&pid| children(pid)))).filter(|pids| pids.len() == 3)
    });
    signal(running.child.id(), Signal::KILL);
    eventually("their end", || started.iter().chain(&theirs).all(|&pid| is_gone(pid)).then_some(()));
}
