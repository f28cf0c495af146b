//! Tagged messages, active messages, remote memory, listeners and a user's own transport on one worker.

use std::thread;

use uct::listener::{Answer, Call, Listener};
use uct::tag::{Event, Filter, Tagged};
use uct::transport::Setup;
use uct::{AtomicOp, Ep, Iface, IfaceExt, Region, Rights, Settings, Tcp, Transport, Tx, Worker};
use uct_conformance::pattern;

use crate::netns::{Host, skip};
use crate::pipes::Pipes;
use crate::support::time_limit;
use crate::{Group, settings};

const LONG: usize = 1 << 20;

fn open(transports: &str, devices: &str) -> Tagged<Worker> {
    Worker::open(None, &settings(transports, devices)).unwrap().into()
}

fn accept(listener: &mut Listener, server: &mut Tagged<Worker>, reply: &[u8]) -> Ep {
    let mut accepting = None;
    loop {
        server.progress();
        accepting =
            accepting.or_else(|| listener.poll().map(|request| request.accept(server, reply).unwrap()));
        if let Some(ep) = accepting.as_mut().and_then(|accepting| accepting.poll(server).unwrap()) {
            return ep;
        }
        thread::yield_now();
    }
}

fn call(place: &str, client: &mut Tagged<Worker>) -> (Ep, Vec<u8>) {
    let mut call = Call::start(place, &[], &Settings::default()).unwrap();
    loop {
        client.progress();
        match call.poll(client).unwrap() {
            Some(Answer::Accepted { ep, reply, .. }) => return (ep, reply),
            Some(answer) => panic!("{answer:?}"),
            None => thread::yield_now(),
        }
    }
}

#[test]
fn all_layers_work_at_once_and_each_call_has_its_own_endpoint() {
    let _limit = time_limit(120);
    for transports in ["all", "tcp"] {
        let mut listener = Listener::bind("127.0.0.1:0", &Settings::default()).unwrap();
        let (place, region) =
            (listener.local_addr().to_string(), Region::new(vec![0; LONG], Rights::ReadWrite));
        thread::scope(|threads| {
            threads.spawn(|| {
                let mut server = open(transports, "lo");
                let eps = [(); 2].map(|()| accept(&mut listener, &mut server, &region.key()));
                for (number, ep) in [(1, eps[1]), (0, eps[0])] {
                    assert!(server.recv_vec(Filter::ANY.from(ep)).unwrap().1 == pattern(number, LONG));
                }
                // The active messages came while it waited for the tagged ones.
                let messages = std::iter::from_fn(|| server.poll()).filter_map(|event| match event {
                    Event::Message(message) => Some((message.ep, message.id)),
                    _ => None,
                });
                assert_eq!(Vec::from_iter(messages), Vec::from_iter((0..=255).map(|id| (eps[0], id))));
            });
            let mut client = open(transports, "lo");
            let [(first, key), (second, _)] = [(); 2].map(|()| call(&place, &mut client));
            assert_ne!(first, second);
            let send = client.post_send(first, 0, uct::Buffer::from(pattern(0, LONG))).unwrap();
            (0..=255).for_each(|id| client.retry(|tx| tx.am_short(first, id, &[]), |_, _| {}).unwrap());
            let rkey = client.import_blocking(first, &key, |_, _| {}).unwrap();
            client.put_blocking(rkey, 8, &pattern(7, LONG - 8), |_, _| {}).unwrap();
            assert_eq!(client.atomic_fetch_blocking(rkey, 0, AtomicOp::Add(1_u64), |_, _| {}), Ok(0));
            let mut bytes = vec![0; LONG - 8];
            client.get_blocking(rkey, 8, &mut bytes, |_, _| {}).unwrap();
            assert!(bytes == pattern(7, LONG - 8));
            client.send_blocking(second, 0, &pattern(1, LONG)).unwrap();
            send.wait(&mut client).result.unwrap();
        });
    }
}

#[test]
fn a_client_needs_only_the_port_of_the_listener() {
    let _limit = time_limit(120);
    let [here, there] = match Host::pair() {
        Ok(hosts) => hosts,
        Err(why) => return skip(&why),
    };
    // The server's worker listens only on its own loopback, as if its other ports were not published.
    let (mut server, mut listener) =
        there.run(|| (open("^rc", "lo"), Listener::bind(":4000", &Settings::default()).unwrap()));
    thread::scope(|threads| {
        threads.spawn(|| {
            let ep = accept(&mut listener, &mut server, &[]);
            server.send_sync_blocking(ep, 0, &pattern(1, LONG)).unwrap();
        });
        here.run(|| {
            let mut client = open("^rc", "all");
            let (ep, _) = call(&format!("{}:4000", crate::netns::IPS[1]), &mut client);
            assert_eq!(client.attributes_of(ep).transport, "tcp");
            assert!(client.recv_vec(Filter::ANY).unwrap().1 == pattern(1, LONG));
        });
    });
}

#[test]
fn a_short_address_reaches_a_worker_by_its_best_transport() {
    let mut group = Group::on_loopback(["all", "all", "tcp"]);
    let address = group.workers[0].short_address();
    for (from, expected) in [(0, "self"), (1, "posix"), (2, "tcp")] {
        let ep = group.workers[from].connect(&address).unwrap();
        group.until(|logs| logs[from].connected.contains(&ep).then_some(()));
        assert_eq!((group.workers[from].attributes_of(ep).transport, group.connect(from, 0)), (expected, ep));
    }
}

#[test]
fn a_transport_of_the_user_is_a_lane_beside_the_others() {
    let with_pipes = || {
        let mut setup = Setup::new(&settings("all", "lo")).unwrap();
        Pipes::add_to(&mut setup, None).unwrap();
        Worker::add_to(&mut setup, None).unwrap();
        setup.finish().unwrap()
    };
    let [near, far] = [Worker::add_to, Tcp::add_to].map(|add_to| {
        let mut setup = Setup::new(&settings("all", "lo")).unwrap();
        add_to(&mut setup, None).and_then(|()| setup.finish()).unwrap()
    });
    let mut group = Group::new([with_pipes(), with_pipes(), near, far]);
    assert_eq!([1, 2, 3].map(|to| group.talk(0, to)[0].transport().unwrap()), ["pipes", "posix", "tcp"]);
}
