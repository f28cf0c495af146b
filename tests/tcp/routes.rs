//! Networks in which not every call gets through, or several interfaces lead to a peer.

use std::time::{Duration, Instant};

use uct::settings::{CONNECT_TIMEOUT, Entry, NET_DEVICES};
use uct::threads::SharedIface;
use uct::{Error, Iface, IfaceExt, Settings, Tcp, Transport, Tx};
use uct_conformance::case;

use crate::checks::assert_says;
use crate::netns::{CABLE, Host, IPS};
use crate::on_every_interface;

fn open(host: &Host, settings: &Settings) -> Tcp {
    host.run(|| Tcp::open(None, settings).unwrap())
}

/// Its thread is on that host too.
fn serve(host: &Host, settings: &Settings) -> SharedIface<Tcp> {
    let iface = open(host, settings);
    host.run(|| SharedIface::new(iface).unwrap())
}

#[test]
fn two_that_call_each_other_connect_if_either_call_gets_through() {
    case!(on_every_interface(), |t| for verdict in ["drop", "reject with tcp reset"] {
        let hosts = Host::pair().unwrap_or_else(|why| t.skip(&why));
        hosts[1].filter_calls(verdict);
        // Which of two calls is used depends on random ids.
        for _ in 0..6 {
            let [outside, inside] = hosts.each_ref().map(|host| serve(host, &Settings::default()));
            std::thread::scope(|threads| {
                let refused = threads.spawn(|| hosts[0].run(|| outside.connect(inside.address())));
                std::thread::sleep(Duration::from_millis(20));
                let ep = hosts[1].run(|| inside.connect(outside.address())).unwrap();
                ep.send_tagged(1, b"hello").unwrap();
                assert_eq!(refused.join().unwrap().unwrap().recv_tagged_vec::<u8>(1).unwrap(), b"hello");
            });
        }
    });
}

/// Two hosts, of which the second has seven addresses that swallow all calls before the one that works.
fn with_dead_addresses() -> Result<[Host; 2], String> {
    let [here, there] = Host::several()?;
    for net in 1..8 {
        let name = format!("dead{net}");
        here.join(&there, &name, [&format!("10.{net}.0.1/24"), &format!("10.{net}.0.2/24")]);
        here.ip(&format!("neighbour add 10.{net}.0.2 lladdr 02:00:00:00:00:01 dev {name}"));
    }
    here.join(&there, "live", ["10.9.0.1/24", "10.9.0.2/24"]);
    Ok([here, there])
}

#[test]
fn addresses_are_tried_side_by_side() {
    case!(on_every_interface(), |t| {
        let [here, there] = with_dead_addresses().unwrap_or_else(|why| t.skip(&why));
        // One after the other, they would take hours.
        let patient = Settings::default().with(&CONNECT_TIMEOUT, Duration::from_secs(3600)).unwrap();
        let (server, mut client) = (serve(&there, &patient), open(&here, &patient));
        here.enter();
        let ep = client.connect(server.address()).unwrap();
        client.retry(|client| client.am_short(ep, 0, b""), |_, _| {}).unwrap();
        assert_eq!(client.attributes_of(ep).device, "live");

        let (timeout, start) = (Duration::from_secs(2), Instant::now());
        let hasty = Settings::default().with(&CONNECT_TIMEOUT, timeout).unwrap();
        there.filter_calls("drop");
        assert_eq!(serve(&here, &hasty).connect(server.address()).unwrap_err(), Error::TimedOut);
        assert!((timeout..2 * timeout).contains(&start.elapsed()));
    });
}

#[test]
fn a_failure_names_the_addresses_that_were_tried() {
    case!(on_every_interface(), |t| {
        let [here, there] = Host::pair().unwrap_or_else(|why| t.skip(&why));
        let address = open(&there, &Settings::default()).address().to_vec();
        here.enter();
        assert_says(
            serve(&here, &Settings::default()).connect(&address).unwrap_err(),
            &format!("tried {}:", IPS[1]),
        );
    });
}

#[test]
fn of_two_cards_on_one_subnet_the_named_one_carries_the_bytes() {
    case!(on_every_interface(), |t| {
        let hosts = Host::pair().unwrap_or_else(|why| t.skip(&why));
        hosts[0].join(&hosts[1], "eth1", ["10.0.0.11/24", "10.0.0.12/24"]);
        let named = NET_DEVICES.apply(Settings::default(), "eth1").unwrap();
        let [client, server] = hosts.each_ref().map(|host| serve(host, &named));
        hosts[0].enter();
        let (ep, bytes) = (client.connect(server.address()).unwrap(), vec![7_u8; 4 << 20]);
        let echo = std::thread::spawn(move || {
            let ep = server.incoming().unwrap();
            ep.send_tagged(0, &ep.recv_tagged_vec::<u8>(0).unwrap()).unwrap();
        });
        ep.send_tagged(0, &bytes).unwrap();
        assert!(ep.recv_tagged_vec::<u8>(0).unwrap() == bytes);
        echo.join().unwrap();
        for host in &hosts {
            assert!(host.sent_by("eth1") > 4 << 20 && host.sent_by(CABLE) < 100_000);
        }
    });
}
