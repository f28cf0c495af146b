//! What having every transport open costs.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, setrlimit};
use uct::{Iface, Transport, Tx, Worker};
use uct_conformance::{Subject, case, repeats};

use crate::{Group, os, settings};

fn worker() -> Subject {
    Subject::of::<Worker>().settings(settings("all", "lo"))
}

#[test]
fn an_idle_transport_costs_a_busy_one_no_system_call_per_progress() {
    const ROUNDS: u64 = 100_000;
    case!(worker(), |t| {
        if !os::succeeds_in_child(os::trace_me) {
            t.skip("it needs the privilege to trace a child");
        }
        let start = Instant::now();
        let calls = os::count_system_calls(|mark| {
            let mut group = Group::on_loopback(["all", "all", "tcp"]);
            assert_eq!([1, 2].map(|to| group.talk(0, to)[0].transport()), [Some("posix"), Some("tcp")]);
            let (ep, talked) = (group.connect(1, 0), Instant::now());
            // Just after a handshake, every `progress` looks at the sockets.
            group.until(|_| (talked.elapsed() > Duration::from_millis(30)).then_some(()));
            let [receiver, sender, _] = &mut group.workers;
            let mut received = 0;
            mark();
            while received < ROUNDS {
                sender.am_short(ep, 1, &[0; 8]).unwrap();
                sender.progress(|_, _| {});
                receiver.progress(|_, _| received += 1);
            }
            mark();
        });
        // With a peer on the network, the sockets are looked at every 35 µs.
        let allowed = 100 + 32 * start.elapsed().as_millis() as u64;
        assert!(
            (1..allowed.min(ROUNDS / 2)).contains(&calls),
            "{calls} system calls, where {allowed} are allowed"
        );
    });
}

#[test]
fn a_busy_transport_does_not_starve_an_idle_one() {
    let mut group = Group::on_loopback(["all", "all", "tcp"]);
    group.talk(0, 1);
    group.talk(0, 2);
    let [near, far] = [1, 2].map(|from| group.connect(from, 0));
    let (start, mut has_sent) = (Instant::now(), false);
    while group.logs[0].messages.pop_front().is_none_or(|message| message.id != 2) {
        assert!(start.elapsed() < Duration::from_secs(30), "the message over tcp did not come");
        let _ = group.workers[1].am_short(near, 1, b"busy");
        if !has_sent && start.elapsed() > Duration::from_millis(50) {
            group.workers[2].am_short(far, 2, b"rare").unwrap();
            has_sent = true;
        }
        group.workers[0].progress(|_, event| group.logs[0].record(event));
    }
}

#[test]
fn opening_takes_few_fds() {
    case!(worker(), |_| {
        let open_fds = || fs::read_dir("/proc/self/fd").unwrap().count();
        let before = open_fds();
        let worker = Worker::open(None, &settings("all", "lo")).unwrap();
        let taken = open_fds() - before;
        assert!(taken <= 16, "it took {taken}");
        drop(worker);
        assert_eq!(open_fds(), before);
    });
}

#[test]
fn a_job_of_256_connects_all_to_all_with_1024_fds() {
    case!(worker(), |t| {
        let size = repeats(256);
        let rank = t.role(|parent| {
            setrlimit(Resource::Nofile, Rlimit { current: Some(1024), maximum: Some(1024) }).unwrap();
            let mut node = t.node();
            let own = node.address().to_vec();
            parent.send(&own);
            let others: Vec<_> = (0..size).map(|_| parent.recv()).filter(|it| *it != own).collect();
            let eps: Vec<_> = others.iter().map(|address| node.connect(address).unwrap()).collect();
            eps.iter().for_each(|&ep| node.send_numbered(ep, 0..1));
            let mut heard: Vec<_> = eps.iter().map(|_| node.receive().ep).collect();
            heard.retain(|ep| eps.contains(ep));
            assert_eq!((heard.len(), node.log.connected.len()), (eps.len(), eps.len()));
            assert!(eps.iter().all(|&ep| node.attributes_of(ep).transport == "posix"));
            parent.signal();
            node.hear(parent);
        });
        let ranks: Vec<_> = (0..size).map(|_| rank.spawn()).collect();
        let addresses: Vec<_> = ranks.iter().map(|rank| rank.recv()).collect();
        ranks.iter().for_each(|rank| addresses.iter().for_each(|address| rank.send(address)));
        ranks.iter().for_each(|rank| drop(rank.recv()));
    });
}
