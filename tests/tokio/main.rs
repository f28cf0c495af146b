//! Awaitable calls between processes.
#![cfg(any(feature = "posix", feature = "tcp"))]

#[macro_use]
#[path = "../listener/each.rs"]
mod each;

mod dropped_calls;
mod dropped_setup;
mod endings;
mod flow;
mod sweep;

use std::time::Duration;

use tokio::runtime::Builder;
use uct::settings::CONNECT_TIMEOUT;
use uct::tokio::AsyncListener;
use uct::transport::Engine;
use uct::{Result, Settings};
use uct_conformance::{Channel, Peer, Test};

type AsyncIface = uct::tokio::AsyncIface<Engine>;
type Endpoint = uct::tokio::Endpoint<Engine>;

fn block_on<T>(future: impl Future<Output = T>) -> T {
    Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

fn open(t: &Test) -> AsyncIface {
    AsyncIface::new(t.node().iface).unwrap()
}

/// A deadline that a test cannot reach, and so cannot pass by.
fn patient() -> Settings {
    Settings::default().with(&CONNECT_TIMEOUT, Duration::from_secs(3600)).unwrap()
}

/// Runs the two ends of an endpoint: `far` in a peer, which is returned, and `near` in the case.
fn pair(
    t: &Test,
    far: impl AsyncFnOnce(Endpoint, &Channel),
    near: impl AsyncFnOnce(Endpoint, &mut Peer),
) -> Peer {
    let role = t.role(|parent| {
        block_on(async {
            let iface = open(t);
            parent.send(iface.address());
            far(iface.incoming().await.unwrap(), parent).await;
        });
    });
    let mut peer = role.spawn();
    block_on(async {
        let ep = open(t).connect(&peer.recv()).await.unwrap();
        near(ep, &mut peer).await;
    });
    peer
}

/// Listens on loopback, and sends the place over `channel`.
async fn listen(channel: &Channel) -> AsyncListener {
    let listener = AsyncListener::bind("127.0.0.1:0", &patient()).await.unwrap();
    channel.send(listener.local_addr().to_string().as_bytes());
    listener
}

fn place_from(channel: &Channel) -> String {
    String::from_utf8(channel.recv()).unwrap()
}

/// Waits for a note, while the runtime goes on.
async fn hear(channel: &Channel) -> Vec<u8> {
    while !channel.has_note() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    channel.recv()
}

/// The bytes of the next message, which must come.
async fn next(ep: &Endpoint) -> Vec<u8> {
    ep.recv().await.unwrap().expect("the endpoint is open").payload
}

/// Waits for the end, before which no message may come.
async fn end_of(ep: &Endpoint) -> Result<()> {
    ep.recv().await.map(|message| assert_eq!(message, None))
}
