//! A server and its client in two network namespaces.

use crate::harness::{Running, command, eventually, run, turn};
use crate::netns::{Host, IPS, skip};

#[test]
fn tcp_is_verified_between_two_hosts() {
    let _turn = turn();
    let hosts = match Host::pair() {
        Ok(hosts) => hosts,
        Err(why) => return skip(&why),
    };
    let tests = [("am_lat", 8), ("am_bw", 8192), ("put_bw", 3 << 20), ("get_bw", 3 << 20), ("fadd", 8)];
    // By default, shared memory is tried first.
    for (choice, (test, size)) in
        ["-x tcp", "-d eth0"].into_iter().flat_map(|it| tests.map(|test| (it, test)))
    {
        let server = hosts[0].run(|| Running::start(&mut command(&format!("--bind {}", IPS[0]))));
        eventually("the server", || server.printed("out").contains(IPS[0]).then_some(()));
        let words = format!("{} {choice} --verify --json -t {test} -s {size} -n 20 -w 2", IPS[0]);
        let result = hosts[1].run(|| run(&mut command(&words))).result();
        assert_eq!((&result["transport"], &result["size"]), (&"tcp".into(), &size.into()));
        assert!(server.end().succeeded().contains(IPS[1]));
    }
}
