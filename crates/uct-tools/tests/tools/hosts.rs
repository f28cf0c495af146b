//! A server and its client in two network namespaces.

use std::process::Command;

use serde_json::Value;

use crate::harness::{Running, command, eventually, run, turn};
use crate::netns::{Host, IPS, LINKS, skip};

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

/// The result of one test, with these `UCT_` settings on both sides.
fn measure(hosts: &[Host; 2], settings: &[(&str, &str)], words: &str) -> Value {
    measure_with_server(hosts, settings, "", words)
}

fn measure_with_server(
    [server, client]: &[Host; 2],
    settings: &[(&str, &str)],
    flags: &str,
    words: &str,
) -> Value {
    let serving = server.run(|| Running::start(command(flags).envs(settings.iter().copied())));
    eventually("the server", || serving.printed("out").find("Waiting"));
    let mut calling = command(&format!("{words} --verify --json -n 8 -w 0"));
    let result = client.run(|| run(calling.envs(settings.iter().copied()))).result();
    serving.end().succeeded();
    result
}

fn open_only_the_default_port(host: &Host) {
    let rule = "tcp flags == syn tcp dport != 13337 drop";
    let table =
        format!("table inet port {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}");
    host.run(|| run(Command::new("nft").arg(table))).succeeded();
}

#[test]
fn one_open_port_is_enough() {
    let _turn = turn();
    let Ok(hosts) = Host::pair_with_two_links().inspect_err(|why| skip(why)) else { return };
    open_only_the_default_port(&hosts[0]);
    hosts[1].filter_calls("reject with tcp reset");
    for flags in ["-t am_lat", "-t tag_bw -s 1M", "-t get -x tcp"] {
        assert_eq!(measure(&hosts, &[], &format!("{} {flags}", IPS[0]))["device"], LINKS[0]);
    }
}

#[test]
fn the_thread_safe_iface_needs_the_ports_of_the_range() {
    let _turn = turn();
    let Ok(hosts) = Host::pair().inspect_err(|why| skip(why)) else { return };
    let words = format!("{} -t tag_lat -M multi", IPS[0]);
    assert_eq!(measure(&hosts, &[], &words)["transport"], "tcp");

    open_only_the_default_port(&hosts[0]);
    hosts[1].filter_calls("drop");
    let impatient = |words: &str| Running::start(command(words).env("UCT_CONNECT_TIMEOUT", "1s"));
    let server = hosts[0].run(|| impatient(""));
    let ended = hosts[1].run(|| impatient(&words)).end();
    assert!(ended.code == Some(1) && ended.err.contains("UCT_TCP_PORT_RANGE"), "{ended:?}");
    assert_eq!(server.end().code, Some(1));
}

#[test]
fn a_server_answers_over_the_network_that_it_was_called_on() {
    let _turn = turn();
    let Ok(hosts) = Host::pair_with_two_links().inspect_err(|why| skip(why)) else { return };
    // The one port of that range is the test's.
    let settings = [("UCT_MAX_RAILS", "1"), ("UCT_TCP_PORT_RANGE", "7000")];
    assert_eq!(measure(&hosts, &settings, "10.1.0.1 -t get_bw -s 1M")["device"], LINKS[1]);
    assert!(hosts[0].sent_by(LINKS[1]) > 8 << 20 && hosts[0].sent_by(LINKS[0]) < 100_000);
}

#[test]
fn of_two_cards_on_one_subnet_the_reported_one_carries_the_bytes() {
    let _turn = turn();
    let Ok(hosts) = Host::pair().inspect_err(|why| skip(why)) else { return };
    hosts[0].join(&hosts[1], LINKS[1], ["10.0.0.11/24", "10.0.0.12/24"]);
    // The bytes leave by the second card, from the address of the first.
    hosts[1].ip(&format!("route add 10.0.0.11 dev {} src {}", LINKS[1], IPS[1]));
    assert_eq!(measure(&hosts, &[], "10.0.0.11 -t put_bw -s 1M")["device"], LINKS[1]);
    assert!(hosts[1].sent_by(LINKS[1]) > 8 << 20 && hosts[1].sent_by(LINKS[0]) < 100_000);
}

#[test]
fn settings_for_the_tests_leave_the_server_reachable() {
    let _turn = turn();
    let Ok(hosts) = Host::pair().inspect_err(|why| skip(why)) else { return };
    let words = format!("{} -t am_lat", IPS[0]);
    assert_eq!(measure(&hosts, &[("UCT_TCP_PORT_RANGE", "13337")], &words)["transport"], "tcp");

    let one_host = [(); 2].map(|()| hosts[0].run(Host::current));
    let no_network = [("UCT_NET_DEVICES", "nowhere0"), ("UCT_TLS", "self,sm")];
    assert_eq!(measure(&one_host, &no_network, &words)["transport"], "posix");
}

#[test]
fn a_device_that_either_side_names_beats_the_network_that_was_called() {
    let _turn = turn();
    let Ok(hosts) = Host::pair_with_two_links().inspect_err(|why| skip(why)) else { return };
    for (server, client) in [("-d eth1", ""), ("-d all", "-d eth1")] {
        let words = format!("{} {client} -t put_bw -s 1M", IPS[0]);
        assert_eq!(measure_with_server(&hosts, &[], server, &words)["device"], LINKS[1]);
    }
    assert!(hosts[1].sent_by(LINKS[1]) > 16 << 20 && hosts[1].sent_by(LINKS[0]) < 100_000);
}

#[test]
fn of_two_cards_on_one_subnet_the_named_one_carries_a_call() {
    let _turn = turn();
    for (net, bits) in [("10.2.0.", 24), ("fd00::", 64)] {
        let Ok(hosts) = Host::several::<2>().inspect_err(|why| skip(why)) else { return };
        for (link, tens) in LINKS.into_iter().zip(["", "1"]) {
            hosts[0].join(
                &hosts[1],
                link,
                [1, 2].map(|host| format!("{net}{tens}{host}/{bits}")).each_ref().map(String::as_str),
            );
        }
        let (ipv6, server) = (if bits == 64 { "-6" } else { "" }, format!("{net}11"));
        if !ipv6.is_empty() {
            // Unlike ARP, IPv6 finds an address only on its own card.
            hosts[1].ip(&format!("address add {net}12/128 dev {} nodad", LINKS[0]));
        }
        // The server's kernel would answer by the first card.
        hosts[1].ip(&format!("route add {server} dev {}", LINKS[1]));
        let words = format!("{server} -d all -t get_bw -s 1M");
        measure_with_server(&hosts, &[], &format!("{ipv6} -d eth1"), &words);
        assert!(hosts[0].sent_by(LINKS[1]) > 8 << 20 && hosts[0].sent_by(LINKS[0]) < 100_000, "{net}");

        // So would the client's call.
        hosts[1].ip(&format!("route delete {server}"));
        if ipv6.is_empty() {
            let words = format!("{server} -d eth1 -t put_bw -s 1M");
            assert_eq!(measure_with_server(&hosts, &[], "", &words)["device"], LINKS[1]);
            assert!(hosts[1].sent_by(LINKS[1]) > 8 << 20 && hosts[1].sent_by(LINKS[0]) < 100_000);
        }
    }
}
