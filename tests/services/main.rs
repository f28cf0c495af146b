//! What servers and their clients need, between processes: typed memory, lists, streams, threads and deadlines.
#![cfg(all(feature = "posix", feature = "cma", feature = "tcp", feature = "rc"))]

/// Makes a test of each `fn(&Test)`, in a module for each transport.
macro_rules! on_each_transport {
    ($($case:ident),+ $(,)?) => {
        on_each_transport!(posix: of::<uct::Posix>() => $($case)+);
        on_each_transport!(tcp: of::<uct::Tcp>().device("lo") => $($case)+);
        on_each_transport!(auto: of::<uct::Worker>().device("lo") => $($case)+);
        on_each_transport!(rc: of::<uct::Rc>().optional(true) => $($case)+);
    };
    ($transport:ident: of::<$type:ty>() $(.$option:ident($value:expr))* => $($case:ident)+) => {
        mod $transport {
            fn subject() -> uct_conformance::Subject {
                uct_conformance::Subject::of::<$type>()$(.$option($value))*
            }
            $(#[test]
            fn $case() {
                uct_conformance::case!(subject(), super::$case);
            })+
        }
    };
}

mod background;
mod giving_up;
mod lists;
mod streams;
mod threads;
mod values;

use std::time::Duration;

use uct::tag::Tagged;
use uct::threads::SharedIface;
use uct::tokio::AsyncIface;
use uct::transport::Engine;
use uct::{Ep, Iface, IfaceExt, Rkey};
use uct_conformance::{Channel, Peer, Test};

type Plain = Tagged<Engine>;

/// A time that a call is meant to run out of, and one that it never should.
const SHORT: Duration = Duration::from_millis(100);
const LONG: Duration = Duration::from_secs(600);
const LOOPBACK: &str = "127.0.0.1:0";

fn plain(t: &Test) -> Plain {
    t.node().iface.into()
}

fn threaded(t: &Test) -> SharedIface<Engine> {
    SharedIface::new(t.node().iface).unwrap()
}

fn awaited(t: &Test) -> AsyncIface<Engine> {
    AsyncIface::new(t.node().iface).unwrap()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

fn tell_place(channel: &Channel, place: std::net::SocketAddr) {
    channel.send(place.to_string().as_bytes());
}

fn place_from(channel: &Channel) -> String {
    String::from_utf8(channel.recv()).unwrap()
}

/// Starts a peer that listens, and runs `serve` with the endpoint of its first client. Returns it with its place.
fn server(t: &Test, serve: impl FnOnce(&mut Plain, Ep, &Channel)) -> (Peer, String) {
    let role = t.role(|parent| {
        let mut tagged = plain(t);
        tell_place(parent, tagged.listen(LOOPBACK).unwrap());
        let client = loop {
            match tagged.poll() {
                Some(uct::tag::Event::Connected(ep)) => break ep,
                _ => _ = Iface::wait(&mut tagged, None).unwrap(),
            }
        };
        serve(&mut tagged, client, parent);
    });
    let peer = role.spawn();
    let place = place_from(&peer);
    (peer, place)
}

/// Serves in the background until the other side signals.
fn serve_until_signal(tagged: &mut Plain, parent: &Channel) {
    tagged.overlap(|| parent.recv()).unwrap();
}

fn import(tagged: &mut Plain, ep: Ep, key: &[u8]) -> Rkey {
    tagged.import_blocking(ep, key, |_, _| {}).unwrap()
}

fn floats(len: usize) -> Vec<f32> {
    (0..len).map(|index| index as f32).collect()
}
