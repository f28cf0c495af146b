//! Choice and fall-back between network namespaces. They share a host name, as containers can.

use std::time::Duration;

use uct::settings::{CONNECT_TIMEOUT, Entry, SOCKET_DIR};
use uct::{Reason, Settings, Transport, Tx, Worker};

use crate::netns::{CABLE, Host, skip};
use crate::{Group, reason, settings};

/// Runs `test` on a thread of its own, which may enter the hosts.
fn with_hosts(test: impl FnOnce(&[Host; 2]) + Send) {
    match Host::pair() {
        Ok(hosts) => hosts[0].run(|| test(&hosts)),
        Err(why) => skip(&why),
    }
}

fn open_on<const N: usize>(hosts: [&Host; N], settings: &Settings) -> Group<N> {
    Group::new(hosts.map(|host| host.run(|| Worker::open(None, settings).unwrap())))
}

/// A verbs device of the machine would be seen from both hosts.
fn without_verbs() -> Settings {
    settings("^rc", "all")
}

#[test]
fn shared_memory_is_tried_and_tcp_takes_over() {
    with_hosts(|[here, there]| {
        let mut group = open_on([here, here, there], &without_verbs());
        assert_eq!(group.talk(0, 1)[0].transport(), Some("posix"));
        let [far, answered] = group.talk(0, 2);
        assert_eq!([far.transport(), answered.transport()], [Some("tcp"); 2]);
        assert!(matches!(reason(&far, "posix"), Reason::Failed(_)), "{far}");
        assert!(group.logs.iter().all(|log| log.ended.is_empty()), "a way that failed was reported");
    });
}

#[test]
fn crossed_calls_that_both_fall_back_share_one_endpoint() {
    with_hosts(|hosts| {
        let mut group = open_on(hosts.each_ref(), &without_verbs());
        let eps = [0, 1].map(|side| {
            hosts[side].enter();
            group.connect(side, 1 - side)
        });
        // Each must make its sockets on its own host.
        let Group { workers: [left, right], logs: [left_log, right_log] } = group;
        let sides = [(left, left_log), (right, right_log)].into_iter().zip(hosts).zip(eps);
        let _workers: Vec<_> = std::thread::scope(|scope| {
            let threads = sides.map(|(((worker, log), host), ep)| {
                scope.spawn(move || {
                    host.enter();
                    let mut side = Group { workers: [worker], logs: [log] };
                    side.until(|[log]| log.connected.front().copied());
                    side.workers[0].am_short(ep, 1, b"hello").unwrap();
                    assert_eq!(side.until(|[log]| log.messages.pop_front()).ep, ep);
                    assert_eq!(side.logs[0].connected, [ep]);
                    assert_eq!(side.workers[0].attributes_of(ep).transport, "tcp");
                    side
                })
            });
            threads.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
        });
    });
}

#[test]
fn a_shared_socket_directory_brings_shared_memory_back() {
    with_hosts(|hosts| {
        let directory = std::env::temp_dir().join(format!("uct-worker-{}", std::process::id()));
        let settings = SOCKET_DIR.apply(without_verbs(), directory.to_str().unwrap()).unwrap();
        let [choice, _] = open_on(hosts.each_ref(), &settings).talk(0, 1);
        std::fs::remove_dir(directory).unwrap();
        assert_eq!(choice.transport(), Some("posix"));
    });
}

#[test]
fn the_endpoint_fails_once_no_way_is_left() {
    let fails = |hosts: &[Host; 2], settings: Settings| {
        let settings = settings.with(&CONNECT_TIMEOUT, Duration::from_millis(300)).unwrap();
        let mut group = open_on(hosts.each_ref(), &settings);
        let ep = group.connect(0, 1);
        assert!(group.until(|logs| logs[0].ended.get(&ep).copied()).is_err());
        assert!(group.logs.iter().all(|log| log.connected.is_empty()) && group.logs[0].ended.len() == 1);
    };
    with_hosts(|hosts| {
        fails(hosts, settings("^rc,tcp", "all"));
        fails(hosts, settings("^rc", &format!("^{CABLE}")));
        hosts[1].drop_packets();
        fails(hosts, without_verbs());
    });
}
